#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>

#include "agent/preload_setup.hpp"
#include "agent/preparation.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "os/paths.hpp"
#include "output/claim.hpp"
#include "variables/torchrun_logs.hpp"
#include "wire/secret.hpp"

namespace dlrun {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;
constexpr std::int64_t kLargestCompared = 4 * kMebibyte;
constexpr std::int64_t kEnoughLockable = 1024 * kMebibyte;
constexpr Milliseconds kTimeToAppear = 3 * kSecond;
// Less than a launch waits: nothing is taken over here, so a mistake does no harm.
constexpr Milliseconds kTimeToSeeRenewal = 2 * ClaimTerms().beat;

// The check makes no folder, so it tries the one in which the job would make its own.
std::string nearest_folder(std::string path) {
  while (path.size() > 1 && access(path.c_str(), F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
    path = parent_of(path);
  return path;
}

// 0 or an errno value. A quota may show only when the data is flushed.
int write_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) return errno;
  int problem = write_all(file.get(), "A test by dlrun --check. It can be removed.\n");
  if (problem == 0 && fsync(file.get()) != 0) problem = errno;
  if (problem != 0) unlink(path.c_str());
  return problem;
}

Complaint cannot_write(Subject subject, const std::string& folder, int problem) {
  return {subject,
          {format("cannot write in {}: {}", quote(folder), error_text(problem)),
           subject == Subject::kOutput ? "check its permissions, its quota and its mount, or choose another directory"
                                       : "data loaders and NCCL need it; ask the administrator"}};
}

// Its free space, or -1.
std::int64_t try_folder(Subject subject, const std::string& folder, Examined& answer) {
  const std::string path = resolve_path(folder, format(".dlrun-check-{:016x}", random_id()));
  if (const int problem = write_file(path)) {
    answer.complaints.push_back(cannot_write(subject, folder, problem));
    return -1;
  }
  unlink(path.c_str());
  struct statvfs space {};
  return statvfs(folder.c_str(), &space) == 0 ? static_cast<std::int64_t>(space.f_bavail * space.f_frsize) : -1;
}

std::int64_t soft_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX));
}

// The file that holds the user's code. Empty for a module, for -c, and for a name that --expand has yet to fill in.
std::string main_file_of(const JobSpec& job, const Command& command) {
  if (job.program.is_module) return "";
  if (command.arguments.size() > 1) return command.arguments.back();
  const auto python = python_command_of(job, command);
  if (!python) return command.path;
  return job.program.expand && python->script.find('{') != std::string::npos ? "" : python->script;
}

// Of a large program, the size must do.
std::string digest_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  const std::string content = status.st_size <= kLargestCompared ? read_small_file(path).value_or("") : "";
  return format("{}-{:x}", status.st_size, std::hash<std::string>()(content));
}

// The kernel or env would refuse it only once a rank starts.
std::optional<Error> find_missing_interpreter(const Command& command) {
  const std::string start = read_start_of_program(command.path);
  const auto hash_bang = parse_hash_bang(start);
  if (!hash_bang) return std::nullopt;
  if (split(start, '\n').front().ends_with('\r'))
    return Error{format("{} has Windows line ends", quote(command.path)), "convert it with dos2unix"};
  if (find_executable(hash_bang->interpreter, command.environment)) return std::nullopt;
  return Error{format("{} needs {}, which the node lacks", quote(command.path), quote(hash_bang->interpreter)),
               "check its #! line"};
}

void examine_main_file(const JobSpec& job, const Command& command, Examined& answer) {
  const std::string name = main_file_of(job, command);
  if (name.empty()) return;
  const std::string path = resolve_path(job.directory, name);
  // A binary need not be readable.
  if (name != command.path && access(path.c_str(), R_OK) != 0) {
    const std::string reason = error_text(errno);
    return answer.complaints.push_back(
        {Subject::kProgram, {format("{} cannot be read on the node: {}", quote(name), reason), "check the name"}});
  }
  answer.files.program_digest = digest_of(path);
}

void examine_program(const JobSpec& job, Examined& answer) {
  JobSpec tried = job;
  if (job.program.name.empty()) tried.program = {.name = "/bin/sh"};
  const auto command = prepare_node(tried, kTheNode);
  if (!command) return answer.complaints.push_back({Subject::kProgram, command.error()});
  if (job.program.name.empty()) return;
  if (auto missing = find_missing_interpreter(*command)) answer.complaints.push_back({Subject::kProgram, *missing});
  examine_main_file(job, *command, answer);
  if (job.program.preloaded_modules.empty()) return;
  if (const auto setup = find_preload_setup(job, *command); !setup) {
    const Error error{"--preload would be off: " + setup.error().message, "the ranks would start plainly"};
    answer.complaints.push_back({Subject::kProgram, error, false});
  }
}

}  // namespace

Examined examine_files(JobSpec job) {
  Examined answer;
  for (std::string* logs : {&job.streams.log_directory, &job.torchrun.logs.directory}) {
    if (!logs->empty() && *logs != kNoLogs) try_folder(Subject::kOutput, nearest_folder(*logs), answer);
    logs->clear();
  }
  examine_program(job, answer);
  FileFacts& files = answer.files;
  if (const std::string& output = job.output.directory; !output.empty()) {
    files.output_bytes = try_folder(Subject::kOutput, nearest_folder(output), answer);
    if (auto busy = find_live_claim(output, {.lease = kTimeToSeeRenewal}))
      answer.complaints.push_back({Subject::kOutput, std::move(*busy)});
  }
  files.shared_memory_bytes = try_folder(Subject::kSharedMemory, "/dev/shm", answer);
  files.descriptors = soft_limit(RLIMIT_NOFILE);
  files.lockable_bytes = soft_limit(RLIMIT_MEMLOCK);
  if (files.lockable_bytes < kEnoughLockable && !list_directory("/sys/class/infiniband").empty()) {
    const Error error{
        format("only {} can be locked, and InfiniBand needs far more", describe_bytes(files.lockable_bytes)),
        "run ulimit -l unlimited before dlrun; if that is refused or has no effect, ask the administrator"};
    answer.complaints.push_back({Subject::kLockedMemory, error, false});
  }
  return answer;
}

Examined leave_mark(const JobSpec& job, const std::string& name) {
  const std::string folder = nearest_folder(job.output.directory);
  const std::string path = resolve_path(folder, name);
  if (const int problem = write_file(path)) return {.complaints = {cannot_write(Subject::kOutput, folder, problem)}};
  return {.text = path};
}

// Opening the folder makes NFS look at it again.
Examined find_mark(const JobSpec& job, const std::string& name) {
  constexpr useconds_t kPause = 100'000;
  for (const Milliseconds deadline = monotonic_now() + kTimeToAppear; monotonic_now() < deadline; usleep(kPause)) {
    const std::string folder = nearest_folder(job.output.directory);
    const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    const std::string path = resolve_path(folder, name);
    if (access(path.c_str(), F_OK) == 0) return {.text = path};
  }
  return {};
}

}  // namespace dlrun
