#include "terminal/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "terminal/labels.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostBacklog = std::size_t{512} << 10;

}  // namespace

bool streams_meet() {
  struct stat out {};
  struct stat err {};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
         out.st_ino == err.st_ino;
}

Console::Destination::Destination(Console& console, int standard_stream)
    : descriptor(standard_stream),
      is_screen(isatty(standard_stream) == 1),
      mixer(console.style_.label),
      writer({.on_progress = console.handlers_.on_progress,
              .on_error = [this, &console](int error_number) { console.on_write_error(*this, error_number); }}) {}

Console::Console(OutputStyle style, Handlers handlers)
    : style_(style), handlers_(std::move(handlers)), ticker_([this] { tick(); }) {
  destinations_.push_back(std::make_unique<Destination>(*this, STDOUT_FILENO));
  if (!streams_meet()) destinations_.push_back(std::make_unique<Destination>(*this, STDERR_FILENO));
}

void Console::label_ranks(AttemptStarted attempt) {
  end_lines();
  const auto labeller = make_labeller(style_, std::move(attempt));
  for (const auto& destination : destinations_) destination->mixer.set_labeller(labeller);
}

void Console::write(const Output& output) { write(output.rank, output.stream, output.bytes); }

void Console::say(Verbosity verbosity, std::string_view text) {
  if (verbosity <= style_.verbosity && !text.empty())
    write(LineMixer::kOwnRank, Stream::kErr, as_own_lines(verbosity, text));
}

void Console::say_on_screen(std::string_view text) {
  if (destination_of(Stream::kErr).is_screen) {
    if (!prompt_) end_lines();
    return write(LineMixer::kOwnRank, Stream::kErr, as_own_lines(text));
  }
  write_on_screen(prompt_ ? prompt_->put_above(as_own_lines(text)) : as_own_lines(text));
}

void Console::write_prompt(std::string_view bytes) {
  if (!prompt_) prompt_.emplace();
  prompt_->note(bytes);
  write_on_screen(std::string(bytes));
}

void Console::end_prompt() {
  if (prompt_) write_on_screen(std::exchange(prompt_, std::nullopt)->finish());
}

// By the thread of a stream that leads there, so that the two stay in order.
void Console::write_on_screen(std::string bytes) {
  const auto screen = std::ranges::find_if(destinations_, [](const auto& it) { return it->is_screen; });
  if (screen == destinations_.end()) return destinations_.back()->writer.write(STDIN_FILENO, std::move(bytes));
  (*screen)->writer.write((*screen)->descriptor, std::move(bytes));
}

void Console::finish(const std::optional<Error>& failure) {
  end_lines();
  if (failure && !failure->message.empty()) write(LineMixer::kOwnRank, Stream::kErr, as_own_lines(*failure));
  for (const auto& destination : destinations_) destination->writer.finish(destination->descriptor);
}

void Console::end_lines() {
  for (const auto& destination : destinations_) {
    destination->mixer.flush();
    pass_on(*destination);
  }
}

// A full disk under the log is no reason to throw days of training away.
void Console::on_write_error(Destination& destination, int error_number) {
  if (error_number == EPIPE) {
    if (!std::exchange(destination.has_lost_reader, true)) handlers_.on_reader_gone();
  } else if (!std::exchange(destination.has_failed, true) &&
             destination.descriptor != destination_of(Stream::kErr).descriptor) {
    say(Verbosity::kQuiet,
        format("cannot write to stdout: {}; the job goes on, and the gap will be marked", error_text(error_number)));
  }
}

bool Console::is_cut_short() const {
  return std::ranges::any_of(destinations_, [](const auto& it) { return it->writer.has_last_write_failed(); });
}

bool Console::has_room() const {
  return std::all_of(destinations_.begin(), destinations_.end(),
                     [](const auto& destination) { return destination->writer.backlog() < kMostBacklog; });
}

bool Console::is_flushed() const {
  return std::all_of(destinations_.begin(), destinations_.end(),
                     [](const auto& destination) { return destination->writer.backlog() == 0; });
}

Console::Destination& Console::destination_of(Stream stream) {
  return stream == Stream::kOut ? *destinations_.front() : *destinations_.back();
}

void Console::write(int rank, Stream stream, std::string_view bytes) {
  Destination& destination = destination_of(stream);
  if (destination.has_lost_reader) return;
  stamp(destination);
  destination.mixer.add(rank, stream, bytes);
  pass_on(destination);
}

void Console::pass_on(Destination& destination) {
  std::string bytes = destination.mixer.take();
  if (prompt_ && destination.is_screen) bytes = prompt_->put_above(bytes);
  if (!destination.has_lost_reader) destination.writer.write(destination.descriptor, std::move(bytes));
  if (destination.mixer.wants_ticks() && !ticker_.is_running()) ticker_.start(LineMixer::kTick);
}

void Console::stamp(Destination& destination) const {
  if (style_.timestamp) destination.mixer.set_stamp(present_stamp());
}

void Console::tick() {
  const bool flowing = has_room();
  for (const auto& destination : destinations_) {
    stamp(*destination);
    if (flowing) destination->mixer.tick();
    pass_on(*destination);
  }
}

}  // namespace dlrun
