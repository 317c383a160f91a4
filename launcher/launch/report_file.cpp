#include "launch/report_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <mutex>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/background.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr std::chrono::minutes kTimeToWrite(1);  // The file system may be what has failed.

Error cannot_write(const std::string& path, int problem) {
  return {format("cannot write the report {}: {}", quote(path), error_text(problem)),
          "give --report a file in a folder that you can write to"};
}

// The job is about to make that directory.
bool is_in_unmade(const std::string& directory, const std::string& path) {
  if (directory.empty() || check_directory(directory, F_OK) != ENOENT) return false;
  const std::string folder = parent_of(path);
  struct stat one {
  }, other{};
  return name_of(folder) == name_of(directory) &&
         (stat(parent_of(directory).c_str(), &one) == 0
              ? stat(parent_of(folder).c_str(), &other) == 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino
              : is_in_unmade(parent_of(directory), folder));
}

// Such as /dev/stdout or a pipe, which must not be replaced.
bool is_special(const std::string& path) {
  struct stat status {};
  return path.starts_with("/dev/fd/") || path.starts_with("/dev/std") || path.starts_with("/proc/") ||
         (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

// Returns 0 or an errno value.
int save(const std::string& path, const std::string& job_id, const std::string& text) {
  const bool in_place = is_special(path);
  const std::string draft = in_place ? path : format("{}.{}.tmp", path, job_id);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CLOEXEC | (in_place ? O_APPEND : O_CREAT | O_EXCL), 0666));
  int problem = file ? write_all(file.get(), text) : errno;
  if (problem == 0 && !in_place && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0))
    problem = errno;
  if (problem != 0 && file && !in_place) unlink(draft.c_str());
  return problem;
}

int save_in_turn(const std::string& path, const std::string& job_id, const std::string& text, bool is_final) {
  static std::mutex turn;
  static bool has_final = false;
  const std::lock_guard lock(turn);
  return std::exchange(has_final, has_final || is_final) ? 0 : save(path, job_id, text);
}

}  // namespace

Result<> check_report_path(const std::string& path, const std::string& output_directory) {
  if (is_in_unmade(output_directory, path)) return Done{};
  const int problem = check_directory(path, F_OK) == 0 ? EISDIR
                      : is_special(path)               ? 0
                                                       : check_directory(parent_of(path), W_OK | X_OK);
  if (problem != 0) return cannot_write(path, problem);
  return Done{};
}

Result<> write_report(const std::string& path, const std::string& job_id, const std::string& text, bool yields) {
  const auto promise = std::make_shared<std::promise<int>>();
  auto saved = promise->get_future();
  run_detached([promise, path, job_id, text, yields] {
    const bool is_there =
        yields && !is_special(path) && read_small_file(path).value_or("").find(job_id) != std::string::npos;
    promise->set_value(is_there ? 0 : save_in_turn(path, job_id, text, true));
  });
  if (saved.wait_for(kTimeToWrite) == std::future_status::timeout) {
    return Error{format("cannot write the report {}: it was not taken within a minute", quote(path)),
                 "check that its file system answers, or that the pipe has a reader"};
  }
  if (const int problem = saved.get()) return cannot_write(path, problem);
  return Done{};
}

void write_interim_report(const std::string& path, const std::string& job_id, const std::string& text) {
  if (!is_special(path)) save_in_turn(path, job_id, text, false);
}

}  // namespace dlrun
