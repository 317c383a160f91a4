#include "os/log_gaps.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"

namespace dlrun {
namespace {

struct Gap {
  std::int64_t bytes = 0;
  int error = 0;
};

// Shared by the threads that write logs. The lock is never held in a system call, which a stalled mount could block.
class Gaps {
 public:
  std::optional<Gap> take(int descriptor) {
    if (const std::lock_guard lock(mutex_); gaps_.empty()) return std::nullopt;
    const File file = file_of(descriptor);
    const std::lock_guard lock(mutex_);
    const auto found = gaps_.extract(file);
    return found ? std::optional(found.mapped()) : std::nullopt;
  }

  void put(int descriptor, Gap gap) {
    const File file = file_of(descriptor);
    const std::lock_guard lock(mutex_);
    gaps_[file] = {gaps_[file].bytes + gap.bytes, gap.error};
  }

 private:
  using File = std::pair<dev_t, ino_t>;

  static File file_of(int descriptor) {
    struct stat status {};
    fstat(descriptor, &status);
    return {status.st_dev, status.st_ino};
  }

  std::mutex mutex_;
  std::map<File, Gap> gaps_;
};

}  // namespace

int write_to_log(int descriptor, std::string_view bytes) {
  static Gaps gaps;
  if (auto gap = gaps.take(descriptor)) {
    const std::string mark = format("\ndlrun: {} of output could not be written here: {}\n", describe_bytes(gap->bytes),
                                    error_text(gap->error));
    if (const int error = write_all(descriptor, mark)) {
      gaps.put(descriptor, {gap->bytes + std::ssize(bytes), gap->error});
      return error;
    }
  }
  const int error = write_and_consume(descriptor, bytes);
  if (error != 0) gaps.put(descriptor, {std::ssize(bytes), error});
  return error;
}

void end_last_line(int descriptor, const char* path) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return;
  const Descriptor reader(open(path, O_RDONLY | O_CLOEXEC));
  char last = 0;
  if (pread(reader.get(), &last, 1, status.st_size - 1) == 1 && last != '\n') write_all(descriptor, "\n");
}

}  // namespace dlrun
