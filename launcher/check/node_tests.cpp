#include "check/node_tests.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/discovery.hpp"
#include "devices/drivers.hpp"
#include "devices/library.hpp"
#include "features/check/check_runner.hpp"
#include "machine/library_network.hpp"
#include "machine/preparation.hpp"
#include "machine/python_command.hpp"
#include "machine/python_environment.hpp"
#include "machine/python_query.hpp"
#include "machine/wrappers.hpp"
#include "net/secret.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "output/lease.hpp"
#include "variables/network.hpp"
#include "variables/torchrun_logs.hpp"
#include "workers/child_messages.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForPython = 30 * kSecond;

// It imports none of the user's packages: an empty module stands in for each parent of the one that it looks for. A
// wheel of PyTorch brings its NCCL along, and conda puts one into the environment.
constexpr const char* kPythonQuestions = R"python(
import glob, os, sys
def find(pattern, folders=sys.path):
    return ([path for folder in folders if folder for path in glob.glob(os.path.join(folder, pattern))] + [""])[0]
def look_for(module):
    from importlib.util import find_spec, module_from_spec
    parts, verdict = module.split(".") + ["__main__"], "missing"
    for count in range(1, len(parts) + 1):
        spec = all(parts) and find_spec(".".join(parts[:count]))
        if not spec or spec.submodule_search_locations is None:
            return "found" if spec and count >= len(parts) - 1 else verdict
        sys.modules.setdefault(spec.name, module_from_spec(spec))
        if os.path.isfile(spec.origin or "") and b"__path__" in open(spec.origin, "rb").read():
            verdict = "unsure"
    return verdict
try:
    verdict = sys.argv[1] and look_for(sys.argv[1])
except Exception:
    verdict = "unsure"
print()
print(sys.version.split()[0])
print(os.path.basename(find("torch-[0-9]*-info"))[6:].rsplit(".", 1)[0])
print(find("nvidia/nccl/lib/libnccl.so.2") or find("lib/libnccl.so.2", [sys.prefix]))
print(verdict)
)python";

struct Questioning {
  PythonQuery query;
  Command command;
  std::string module;  // The one that the job runs, if any.
};

// For the job's own interpreter; without a program, for the one that a script would get.
std::optional<Questioning> prepare_questions(JobSpec job, CheckAnswer& answer) {
  const bool has_program = !job.program.name.empty();
  if (!has_program) job.program = {.name = "any", .is_module = true};
  job.streams.log_directory = job.torchrun.logs.directory = "";
  auto command = prepare_node(job, kTheNode);
  if (!command) {
    // With a program, the test of the files tells of this.
    if (!has_program && !job.user.python_folder.empty() && check_directory(job.directory, X_OK) == 0)
      answer.complaints.push_back({Subject::kPython, command.error(), false});
    return std::nullopt;
  }
  if (std::string remark = remark_on_python(job, *command); !remark.empty())
    answer.complaints.push_back({Subject::kPython, {std::move(remark), "put it on a shared file system"}, false});
  auto python = python_command_of(job, *command);
  auto query = make_python_query(job, *command);
  if (!python || !query) return std::nullopt;
  const std::string module = has_program ? python->module : "";
  command->path = python->interpreter.front();
  command->arguments = std::move(python->interpreter);
  command->arguments.insert(command->arguments.end(), {"-c", kPythonQuestions, module});
  return Questioning{std::move(*query), std::move(*command), module};
}

void test_python(const JobSpec& job, CheckAnswer& answer) {
  const auto python = prepare_questions(job, answer);
  if (!python) return;
  const auto said = capture_output(python->command, kTimeForPython);
  const auto lines = split(said ? std::string_view(*said) : "", '\n');
  if (lines.size() < 6) {
    const Error error{
        said ? format("{} does not answer as Python does", quote(python->command.path)) : said.error().message,
        "run it on the node; its environment may be broken, or built for another system"};
    return answer.complaints.push_back({Subject::kPython, error, !job.program.name.empty()});
  }
  if (const auto listed = capture_output(python->query.command, kTimeForPython))
    answer.python = python->query.read_answer(*listed).value_or(PythonInstallation());
  const auto last = lines.end() - 5;  // Its start-up may print.
  answer.versions.python = printable(last[0]);
  answer.versions.torch = printable(last[1]);
  answer.text = last[2];
  if (last[3] != "missing" && last[3] != "unsure") return;
  const Error error{
      format("{} on the node finds no module {} to run{}", quote(python->command.path), quote(python->module),
             last[3] == "unsure" ? ", unless importing its package adds it" : ""),
      "check the name and PYTHONPATH, and that it is installed on every node; a package needs a __main__.py"};
  answer.complaints.push_back({Subject::kProgram, error, last[3] == "missing"});
}

void test_nccl(CheckAnswer& answer) {
  if (answer.text.empty()) answer.text = "libnccl.so.2";
  int code = 0;
  if (Library(answer.text.c_str()).call("ncclGetVersion", &code) != 0) return answer.text.clear();
  const int major = code < 10000 ? 1000 : 10000;
  answer.versions.nccl = format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

void test_load(const Machine& machine, CheckAnswer& answer) {
  const NvidiaState state = ask_nvml_state();
  answer.versions.driver = printable(state.driver);
  for (const Gpu& gpu : machine.gpus) {
    const auto load = std::find_if(state.loads.begin(), state.loads.end(), [&](auto& it) { return it.bus == gpu.bus; });
    if (load == state.loads.end() || gpu.id.starts_with("MIG-")) continue;
    // Processes in other containers may not be listed, and the driver itself keeps some memory.
    const bool is_full = load->used_bytes > std::max(load->total_bytes / 10, std::int64_t{3} << 29U);
    if (!is_full && load->processes == 0) continue;
    const std::string users =
        load->processes == 0 ? "" : format(" by {} process{}", load->processes, load->processes == 1 ? "" : "es");
    const Error error{format("GPU {} is in use{}: {} of {}", printable(gpu.id), users, describe_bytes(load->used_bytes),
                             describe_bytes(load->total_bytes)),
                      "nvidia-smi on the node shows by whom; end what is yours, or leave the node out with --exclude"};
    answer.complaints.push_back({Subject::kBusyGpus, error, is_full});
  }
}

}  // namespace

CheckAnswer test_devices(const JobSpec& job) {
  CheckAnswer answer;
  test_python(job, answer);
  const bool wants_cores = job.binding.cpus.value_or(CpuBind::kNone) != CpuBind::kNone;
  auto machine = wants_cores || may_have_gpus(current_environment()) ? discover_machine({wants_cores}) : Machine();
  if (!machine) {
    answer.complaints.push_back({Subject::kGpus, machine.error()});
    return answer;
  }
  for (auto& note : std::exchange(machine->notes, {}))
    answer.complaints.push_back({Subject::kGpus, {std::move(note), "compare with nvidia-smi on the node"}, false});
  if (!machine->gpus.empty() && machine->mask_variable == kCudaMask) {
    test_load(*machine, answer);
    test_nccl(answer);
  }
  answer.machine = std::move(*machine);
  return answer;
}

namespace {

constexpr std::int64_t kMebibyte = 1 << 20;
constexpr std::int64_t kLargestCompared = 4 * kMebibyte;
constexpr std::int64_t kEnoughLockable = 1024 * kMebibyte;
constexpr Milliseconds kTimeToAppear = 3 * kSecond;
// Less than a launch waits: nothing is taken over here, so a mistake does no harm.
constexpr Milliseconds kTimeToSeeRenewal = 2 * LeaseTerms().beat;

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
std::int64_t try_folder(Subject subject, const std::string& folder, CheckAnswer& answer) {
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

void test_main_file(const JobSpec& job, const Command& command, CheckAnswer& answer) {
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

void test_program(const JobSpec& job, CheckAnswer& answer) {
  JobSpec tried = job;
  if (job.program.name.empty()) tried.program = {.name = "/bin/sh"};
  const auto command = prepare_node(tried, kTheNode);
  if (!command) return answer.complaints.push_back({Subject::kProgram, command.error()});
  if (job.program.name.empty()) return;
  if (auto missing = find_missing_interpreter(*command)) answer.complaints.push_back({Subject::kProgram, *missing});
  test_main_file(job, *command, answer);
  if (const auto wrapping = find_wrappers(job, *command, kTheNode); !wrapping)
    answer.complaints.push_back({Subject::kProgram, wrapping.error()});
  if (job.program.preloaded_modules.empty() && job.program.auto_preload != AutoPreload::kAlways) return;
  if (const auto setup = find_preload_setup(job, *command); !setup) {
    const Error error{"--preload would be off: " + setup.error().message, "the ranks would start plainly"};
    answer.complaints.push_back({Subject::kProgram, error, false});
  }
}

}  // namespace

CheckAnswer test_files(JobSpec job) {
  CheckAnswer answer;
  for (std::string* logs : {&job.streams.log_directory, &job.torchrun.logs.directory}) {
    if (!logs->empty() && *logs != kNoLogs) try_folder(Subject::kOutput, nearest_folder(*logs), answer);
    logs->clear();
  }
  test_program(job, answer);
  FileFacts& files = answer.files;
  if (const std::string& output = job.output.directory; !output.empty()) {
    files.output_bytes = try_folder(Subject::kOutput, nearest_folder(output), answer);
    if (auto busy = find_live_lease(output, {.expiry = kTimeToSeeRenewal}))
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

CheckAnswer leave_mark(const JobSpec& job, const std::string& name) {
  const std::string folder = nearest_folder(job.output.directory);
  const std::string path = resolve_path(folder, name);
  if (const int problem = write_file(path)) return {.complaints = {cannot_write(Subject::kOutput, folder, problem)}};
  return {.text = path};
}

// Opening the folder makes NFS look at it again.
CheckAnswer find_mark(const JobSpec& job, const std::string& name) {
  constexpr useconds_t kPause = 100'000;
  for (const Milliseconds deadline = monotonic_now() + kTimeToAppear; monotonic_now() < deadline; usleep(kPause)) {
    const std::string folder = nearest_folder(job.output.directory);
    const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    const std::string path = resolve_path(folder, name);
    if (access(path.c_str(), F_OK) == 0) return {.text = path};
  }
  return {};
}

// Tests the addresses that the workers' libraries would use, whoever has chosen them.

namespace {

void judge(const char* variable, const Environment& settings, const std::vector<Interface>& used, const NodePlan& node,
           bool is_fatal, CheckAnswer& answer) {
  const std::string setting = format("{}={}", variable, printable(settings.at(variable)));
  const std::string advice = format("unset it{}, and dlrun chooses on each node",
                                    std::string_view(variable) == kNcclInterfaces ? ", also in nccl.conf" : "");
  if (used.empty()) {
    answer.complaints.push_back(
        {Subject::kNetwork, {setting + " names no interface of the node that has an address", advice}, is_fatal});
  }
  for (const Interface& it : used) {
    if (std::ranges::count(node.reachability.unreached, it.address) == 0) continue;
    const std::string text = format("{} selects {}, which not every node reaches", setting, printable(it.name));
    return answer.complaints.push_back({Subject::kNetwork, {text, advice}, is_fatal});
  }
}

}  // namespace

CheckAnswer test_network(const JobSpec& job, const NodePlan& node) {
  const Command worker{.environment = current_environment(), .directory = job.directory};
  CheckAnswer answer;
  for (auto& fault : choose_library_network(node, worker, job.simulated).faults)
    answer.complaints.push_back({Subject::kNetwork, std::move(fault)});

  const auto addresses = list_all_addresses();
  const Environment settings = read_nccl_settings(worker);
  for (const char* variable : {kGlooInterfaces, kTensorPipeInterface}) {
    if (const auto names = lookup(worker.environment, variable))
      judge(variable, settings, addresses_named(*names, addresses), node, true, answer);
  }
  const bool has_gpus = node.gpus && !node.gpus->ids.empty();
  if (lookup(settings, kNcclInterfaces))
    judge(kNcclInterfaces, settings, nccl_choice(settings, addresses), node, has_gpus, answer);
  return answer;
}

// One rank's part in a real all-reduce. The ABIs of CUDA's driver and of NCCL are spelled out, as in src/devices.

namespace {

using Handle = void*;
using DevicePointer = unsigned long long;
struct UniqueId {
  std::array<char, 128> bytes;
};
constexpr int kUnsigned32 = 3;
constexpr int kSum = 0;
constexpr std::size_t kCount = 1 << 22;  // Enough for NCCL to use all its channels.

class Rank {
 public:
  Rank()
      : variables_(current_environment()),
        cuda_("libcuda.so.1"),
        nccl_(lookup(variables_, kNcclLibraryVariable).value_or("").c_str()) {}

  std::optional<Error> run(const std::string& given_id, const std::function<void(const std::string&)>& on_id) {
    const int rank = number("RANK");
    const int size = number("WORLD_SIZE");
    int device = 0;
    Handle context = nullptr;
    DevicePointer buffer = 0;
    cuda("cuInit", 0U);
    cuda("cuDeviceGet", &device, number("DLRUN_DEVICE"));
    cuda("cuDevicePrimaryCtxRetain", &context, device);
    cuda("cuCtxSetCurrent", context);
    cuda("cuMemAlloc_v2", &buffer, kCount * sizeof(unsigned));
    cuda("cuMemsetD32_v2", buffer, static_cast<unsigned>(rank + 1), kCount);
    cuda("cuCtxSynchronize");

    UniqueId id{};
    given_id.copy(id.bytes.data(), id.bytes.size());
    if (given_id.empty()) nccl("ncclGetUniqueId", &id);
    if (given_id.empty() && !error_) on_id({id.bytes.begin(), id.bytes.end()});
    Handle communicator = nullptr;
    nccl("ncclCommInitRank", &communicator, size, id, rank);
    nccl("ncclAllReduce", buffer, buffer, kCount, kUnsigned32, kSum, communicator, Handle());

    std::vector<unsigned> sums(kCount);
    cuda("cuCtxSynchronize");
    cuda("cuMemcpyDtoH_v2", sums.data(), buffer, kCount * sizeof(unsigned));
    const auto expected = static_cast<unsigned>(std::uint64_t{1} * size * (size + 1) / 2);
    if (error_ || std::all_of(sums.begin(), sums.end(), [&](unsigned sum) { return sum == expected; })) return error_;
    return Error{"the all-reduce gave a wrong sum", "a GPU or a link may be faulty; tell the administrator"};
  }

 private:
  int number(const char* name) const {
    return parse_in_range(lookup(variables_, name).value_or(""), 0, INT_MAX).value_or(0);
  }

  // These two do nothing after a failure.
  template <typename... Arguments>
  void cuda(const char* function, Arguments... arguments) {
    const int status = error_ ? 0 : cuda_.call(function, arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    cuda_.call("cuGetErrorString", status, &text);
    const std::string reason = !cuda_            ? "libcuda.so.1 cannot be loaded"
                               : text == nullptr ? format("error {}", status)
                                                 : text;
    error_ = {format("{} failed on GPU {}: {}", function, printable(lookup(variables_, "DLRUN_GPU").value_or("")),
                     printable(reason)),
              "try nvidia-smi on the node; the GPU may be taken, or need a reset"};
  }

  template <typename... Arguments>
  void nccl(const char* function, Arguments... arguments) {
    const int status = error_ ? 0 : nccl_.call(function, arguments...);
    if (status == 0) return;
    auto* describe = nccl_.find<const char*(int)>("ncclGetErrorString");
    auto* last_error = nccl_.find<const char*(Handle)>("ncclGetLastError");
    const std::string_view detail = trim(last_error == nullptr ? "" : last_error(nullptr));
    error_ = {printable(format("{} failed: {}{}{}", function, describe == nullptr ? "an error" : describe(status),
                               detail.empty() ? "" : ": ", detail)),
              "for NCCL's own account, add -x NCCL_DEBUG=INFO -x NCCL_DEBUG_FILE=$PWD/nccl.%h.%p"};
  }

  Environment variables_;
  Library cuda_;
  Library nccl_;
  std::optional<Error> error_;
};

}  // namespace

CheckAnswer all_reduce(const std::string& id, const std::function<void(const std::string&)>& on_id) {
  auto error = Rank().run(id, on_id);
  CheckAnswer answer;
  if (error) answer.complaints.push_back({Subject::kAllReduce, std::move(*error)});
  return answer;
}

namespace {

// NCCL_CONF_FILE may be relative. Without the directory, the test of the program has failed already.
void become_like_worker(const JobSpec& job, const NodePlan& node) {
  [[maybe_unused]] const int status = chdir(job.directory.c_str());
  const Command worker{.environment = current_environment(), .directory = job.directory};
  for (const auto& [name, value] : choose_library_network(node, worker, job.simulated).defaults)
    setenv(name.c_str(), value.c_str(), 0);
}

}  // namespace

int run_check_child() {
  const Descriptor agent = duplicate(STDIN_FILENO);
  dup2(open_null().get(), STDIN_FILENO);
  const auto order = await_child_message<CheckOrder>(agent);
  if (!order || !order->job) return kExitOwnFailure;
  const auto tell = [&](CheckAnswer answer) {
    answer.test = order->test;
    answer.round = order->round;
    write_all(agent.get(), encode_child_message(answer));
  };
  const JobSpec& job = *order->job;
  if (order->test == Test::kFiles) tell(test_files(job));
  if (order->test == Test::kDevices) tell(test_devices(job));
  if (order->test == Test::kMark) tell(leave_mark(job, order->text));
  if (order->test == Test::kFindMark) tell(find_mark(job, order->text));
  if (order->test == Test::kNetwork && order->node) tell(test_network(job, *order->node));
  if (order->test == Test::kAllReduce && order->node) {
    become_like_worker(job, *order->node);
    tell(all_reduce(order->text, [&](const std::string& id) { tell({.text = id, .is_final = false}); }));
    await_child_message<CheckOrder>(agent);  // Its peers may still need it.
  }
  _exit(0);  // The drivers' exit handlers can take seconds.
}

}  // namespace dlrun
