#include "workers/rank_streams.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostLogBacklog = std::size_t{1} << 20;
constexpr std::size_t kLongestLine = std::size_t{1} << 20;
constexpr std::size_t kTailSize = 16384;  // For a traceback.

}  // namespace

WorkerOutput::WorkerOutput(Handlers handlers)
    : handlers_(std::move(handlers)),
      logs_({.on_progress = [this] { resume(); },
             .on_error =
                 [this](int error_number) {
                   if (!std::exchange(has_log_failed_, true)) handlers_.on_log_failure(error_number);
                 }}) {}

Descriptor WorkerOutput::open(int rank, Stream stream, bool shown, StreamLog log) {
  Pipe pipe = make_pipe();
  Source& source = sources_[{rank, stream}] = {rank, stream, shown && !log.hidden, std::move(log)};
  source.pipe = Watch(std::move(pipe.read_end), [this, &source] {
    if (!has_room_for(source)) return pause(source);
    read(source);
    handlers_.on_progress();
  });
  source.pipe.want({.read = true});
  source.last_read = monotonic_now();
  ++open_pipes_;
  return std::move(pipe.write_end);
}

void WorkerOutput::resume() {
  // Sources that must wait on keep their place in front of those just served.
  std::deque<Source*> blocked;
  while (!paused_.empty()) {
    Source& source = *paused_.front();
    paused_.pop_front();
    if (source.pipe && !has_room_for(source)) {
      blocked.push_back(&source);
      continue;
    }
    source.paused = false;
    source.pipe.want({.read = true});
    read(source);
    if (draining_) pause(source);
  }
  paused_ = std::move(blocked);
  handlers_.on_progress();
}

// Even a slow reader must not hide a rank's last words, so this reads past the limit, but once only.
WorkerOutput::Tail WorkerOutput::tail(int rank, Stream stream) {
  Source& source = sources_.at({rank, stream});
  if (has_room_for(source) || !std::exchange(source.has_overdrawn, true)) read(source);
  return {source.tail, source.last_read};
}

WorkerOutput::Activity WorkerOutput::activity(int rank) const {
  Activity activity;
  for (const Stream stream : {Stream::kOut, Stream::kErr}) {
    const Source& source = sources_.at({rank, stream});
    activity.last_output = std::max(activity.last_output, source.last_read);
    activity.is_held_back |= source.paused;
    for (const char* prompt : {"(Pdb) ", "(Pdb++) ", "ipdb> ", "(gdb) "})
      activity.is_at_debugger_prompt |= source.tail.ends_with(prompt);
  }
  return activity;
}

void WorkerOutput::drain() {
  draining_ = true;
  for (auto& [key, source] : sources_) pause(source);
  resume();
}

bool WorkerOutput::has_room_for(const Source& source) const {
  return logs_.backlog() < kMostLogBacklog && (!source.shown || handlers_.has_room());
}

void WorkerOutput::pause(Source& source) {
  if (!source.pipe || std::exchange(source.paused, true)) return;
  source.pipe.want({});
  paused_.push_back(&source);
}

void WorkerOutput::read(Source& source) {
  static std::array<char, 65536> buffer;
  if (!source.pipe) return;
  const auto count = read_some(source.pipe.descriptor(), buffer.data(), buffer.size());
  if (!count && !draining_) return;
  std::string bytes(buffer.data(), count.value_or(0));
  if (bytes.empty()) {
    source.pipe = {};
    --open_pipes_;
    if (source.log.file) logs_.finish(source.log.file.get());
    if (source.log.filtered) logs_.finish(source.log.filtered->file.get());
    if (!source.mid_line) return;
  }
  source.mid_line = !bytes.ends_with('\n');
  if (source.log.file) logs_.write(source.log.file.get(), bytes);
  if (source.log.filtered) filter(source, bytes.empty() ? "\n" : std::string_view(bytes));
  source.last_read = monotonic_now();
  source.tail += std::string_view(bytes).substr(bytes.size() - std::min(bytes.size(), kTailSize));
  source.tail.erase(0, source.tail.size() - std::min(source.tail.size(), kTailSize));
  if (source.shown) handlers_.on_output({source.rank, source.stream, std::move(bytes)});
}

// A carriage return ends a line too, so that the updates of a progress bar are judged one by one.
void WorkerOutput::filter(Source& source, std::string_view bytes) {
  const auto& [file, texts] = *source.log.filtered;
  std::string& line = source.line;
  const auto is_in_line = [&](const std::string& text) { return line.find(text) != std::string::npos; };
  std::string kept;
  while (!bytes.empty()) {
    const std::size_t end = bytes.find_first_of("\r\n");
    line += bytes.substr(0, end);
    if (end == std::string_view::npos && line.size() < kLongestLine) break;
    if (std::any_of(texts.begin(), texts.end(), is_in_line)) kept += source.log.prefix + line + '\n';
    line.clear();
    bytes.remove_prefix(std::min(end, bytes.size() - 1) + 1);
  }
  logs_.write(file.get(), std::move(kept));
}

void RankInput::open(Pipe pipe) {
  pipe_ = Watch(std::move(pipe.write_end), [this] { write(); });
  read_end_ = std::move(pipe.read_end);
  handlers_.on_room();
  if (line_) take_back_line();
}

void RankInput::feed(std::string bytes) {
  if (bytes.empty()) pipe_ = {};
  unwritten_ = std::move(bytes);
  write();
}

void RankInput::write() {
  if (!pipe_ || unwritten_.empty()) return;
  const ssize_t count = ::write(pipe_.descriptor(), unwritten_.data(), unwritten_.size());
  if (count > 0) unwritten_.erase(0, count);
  pipe_.want({.write = !unwritten_.empty()});
  if (unwritten_.empty()) handlers_.on_room();
}

// Opened anew, since a copy would make the rank's own stdin non-blocking.
Descriptor RankInput::open_reader() const {
  const std::string path = "/proc/self/fd/" + std::to_string(read_end_.get());
  return Descriptor(must(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "open a pipe"));
}

void RankInput::take_back_unread() {
  std::string bytes(kLongestLine, '\0');
  bytes.resize(read_end_ ? read_some(open_reader().get(), bytes.data(), bytes.size()).value_or(0) : 0);
  handlers_.on_line(std::move(bytes));
}

void RankInput::take_back_line() {
  if (!line_) line_.emplace();
  if (!read_end_) return;
  line_reader_ = Watch(open_reader(), [this] { read_line(); });
  line_reader_.want({.read = true});
  read_line();
}

// A byte at a time, so that the rest stays for the rank.
void RankInput::read_line() {
  char byte = 0;
  while (byte != '\n' && line_->size() < kLongestLine) {
    const auto count = read_some(line_reader_.descriptor(), &byte, 1);
    if (!count) return;
    if (*count == 0) break;
    *line_ += byte;
  }
  line_reader_ = {};
  handlers_.on_line(*std::exchange(line_, std::nullopt));
}

}  // namespace dlrun
