#include "head/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <mutex>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "record/folders.hpp"

namespace dlrun {
namespace {

constexpr std::int64_t kMostBacklog = 1 << 20;
constexpr std::int64_t kMostInMemory = 64 << 20;
constexpr Milliseconds kRetryPause = kSecond;
constexpr std::chrono::seconds kTimeToFlush(5);

std::int64_t end_of(const LogPiece& piece) { return piece.offset + std::ssize(piece.bytes); }

}  // namespace

// For the threads.
struct OutputFile::Disk {
  // Negative, with errno set, if it cannot be opened.
  int descriptor() {
    const std::lock_guard lock(mutex);
    for (auto folder = folders.begin(); !file && folder != folders.end(); ++folder) {
      make_record_folder(*folder);
      path = resolve_path(*folder, kOutputLogName);
      file = Descriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    }
    return file.get();
  }

  // Returns what has gone wrong, if anything.
  std::string write(const LogPiece& piece) {
    if (folders.empty()) return "neither HOME nor XDG_STATE_HOME names a folder";
    const int to = descriptor();
    for (std::string_view rest = piece.bytes; !rest.empty();) {
      const ssize_t count = to < 0 ? -1 : pwrite(to, rest.data(), rest.size(), end_of(piece) - std::ssize(rest));
      if (count < 0) return describe(errno);
      rest.remove_prefix(count);
    }
    return "";
  }

  std::string describe(int problem) {
    const std::lock_guard lock(mutex);
    return format("cannot write {}: {}", printable(path), error_text(problem));
  }

  std::vector<std::string> folders;
  std::mutex mutex;
  std::string path;
  Descriptor file;
};

OutputFile::OutputFile(Handlers handlers) : handlers_(std::move(handlers)) {}

void OutputFile::open(std::vector<std::string> folders) {
  if (disk_) return;
  disk_ = std::make_shared<Disk>();
  disk_->folders = std::move(folders);
  write_next();
}

void OutputFile::write(std::int64_t offset, std::string_view bytes) {
  end_ = offset + std::ssize(bytes);
  backlog_ += std::ssize(bytes);
  while (!bytes.empty()) {
    if (unwritten_.empty() || end_of(unwritten_.back()) != offset ||
        std::ssize(unwritten_.back().bytes) == kLargestLogPiece)
      unwritten_.push_back({offset});
    const std::string_view part = bytes.substr(0, kLargestLogPiece - unwritten_.back().bytes.size());
    unwritten_.back().bytes += part;
    offset += std::ssize(part);
    bytes.remove_prefix(part.size());
  }
  while (!trouble_.empty() && backlog_ > kMostInMemory) drop_before(end_of(unwritten_.front()));
  write_next();
}

void OutputFile::write_next() {
  if (!disk_ || is_writing_ || unwritten_.empty() || retry_.is_running()) return;
  is_writing_ = true;
  background_.run(
      [disk = disk_, piece = unwritten_.front()] { return disk->write(piece); },
      [this, end = end_of(unwritten_.front())](std::string trouble) { on_written(end, std::move(trouble)); });
}

void OutputFile::on_written(std::int64_t end, std::string trouble) {
  is_writing_ = false;
  if (trouble.empty()) {
    trouble_.clear();
    drop_before(end);
    write_next();
  } else {
    trouble_ =
        format("{}; the job goes on, and the last {} MiB of its output wait in memory", trouble, kMostInMemory >> 20);
    retry_.start(kRetryPause);
    if (!std::exchange(has_warned_, true)) handlers_.warn(trouble_);
  }
  handlers_.on_progress();
}

// Within the first piece.
void OutputFile::drop_before(std::int64_t offset) {
  if (unwritten_.empty() || offset <= unwritten_.front().offset) return;
  LogPiece& first = unwritten_.front();
  backlog_ -= offset - first.offset;
  first.bytes.erase(0, offset - first.offset);
  first.offset = offset;
  if (first.bytes.empty()) unwritten_.pop_front();
}

bool OutputFile::has_room() const { return backlog_ < kMostBacklog || !trouble_.empty(); }

void OutputFile::read(std::int64_t offset, std::function<void(LogPiece)> on_done) {
  const auto next = std::ranges::find_if(unwritten_, [&](const LogPiece& it) { return end_of(it) > offset; });
  const std::int64_t limit = next == unwritten_.end() ? end_ : next->offset;
  if (limit <= offset) return on_done({offset, next->bytes.substr(offset - limit)});
  if (!disk_) return on_done({offset});
  const auto read_file = [disk = disk_, offset, limit] {
    const LogPiece piece = read_log_piece(disk->descriptor(), offset, limit);
    return piece.bytes.empty() ? LogPiece{limit} : piece;
  };
  background_.run(read_file, std::move(on_done));
}

void OutputFile::flush() {
  if (!disk_) return;
  const auto promise = std::make_shared<std::promise<void>>();
  const auto flushed = promise->get_future();
  run_detached([promise, disk = disk_, pieces = unwritten_] {
    for (const LogPiece& piece : pieces) disk->write(piece);
    fdatasync(disk->descriptor());
    promise->set_value();
  });
  flushed.wait_for(kTimeToFlush);
}

void OutputFile::abandon() {
  background_.cancel();
  unwritten_.clear();
  backlog_ = 0;
}

}  // namespace dlrun
