#include "terminal/terminal.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostBacklog = std::size_t{512} << 10;

bool streams_meet() {
  struct stat out {};
  struct stat err {};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
         out.st_ino == err.st_ino;
}

std::string local_time() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm fields{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%FT%T", localtime_r(&now.tv_sec, &fields));
  return format("{}.{:03} ", std::string_view(text.data()), now.tv_nsec / 1'000'000);
}

}  // namespace

Console::Destination::Destination(Console& console, int standard_stream)
    : descriptor(standard_stream),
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
  if (!style_.tag && !chooses_any(attempt.torchrun.logs.tee)) return;
  const auto labeller = [style = style_, options = std::move(attempt.torchrun), plan = std::move(attempt.plan)](
                            int rank, Stream stream) {
    std::string label = style.label ? format("[{}] ", rank) : "";
    if (style.tag) label += format("[1,{}]<{}>:", rank, stream == Stream::kOut ? "stdout" : "stderr");
    if (rank >= plan.world_size) return label;  // Late output of an attempt that had more ranks.
    const NodePlan& node = plan.node_of(rank);
    const int local_rank = rank - node.first_rank;
    return chooses(options.logs.tee, local_rank, stream) ? label + line_prefix(options, node, local_rank) : label;
  };
  for (const auto& destination : destinations_) destination->mixer.set_labeller(labeller);
}

void Console::write(const Output& output) { write(output.rank, output.stream, output.bytes); }

void Console::say(Verbosity verbosity, std::string_view text) {
  if (verbosity <= style_.verbosity && !text.empty())
    write(LineMixer::kOwnRank, Stream::kErr, as_own_lines(verbosity, text));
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
  if (!destination.has_lost_reader) destination.writer.write(destination.descriptor, std::move(bytes));
  if (destination.mixer.wants_ticks() && !ticker_.is_running()) ticker_.start(LineMixer::kTick);
}

void Console::stamp(Destination& destination) const {
  if (style_.timestamp) destination.mixer.set_stamp(local_time());
}

void Console::tick() {
  const bool flowing = has_room();
  for (const auto& destination : destinations_) {
    stamp(*destination);
    if (flowing) destination->mixer.tick();
    pass_on(*destination);
  }
}

Terminal::Terminal(OutputStyle style, Descriptor input, std::function<void(TerminalMessage)> send)
    : send_(std::move(send)),
      console_(style, {.on_progress = [this] { on_progress(); }, .on_reader_gone = [this] { send_(ReaderGone{}); }}),
      input_(input ? Watch(std::move(input), [this] { send_input(); }) : Watch()) {}

void Terminal::receive(HeadMessage message) {
  handle_message(Overloaded{
                     [&](const Output& output) {
                       console_.write(output);
                       unacknowledged_ += std::ssize(output.bytes);
                       on_progress();
                     },
                     [&](const Notice& notice) { console_.say(notice.verbosity, notice.text); },
                     [&](AttemptStarted& attempt) { console_.label_ranks(std::move(attempt)); },
                     [&](InputWanted) { input_.want({.read = true}); },
                     [&](const JobEnded& end) {
                       console_.finish(end.failure);
                       owes_flushed_ = true;
                       on_progress();
                     },
                     [&](const FinalNotice& notice) {
                       write_all(STDERR_FILENO,
                                 std::visit([](const auto& it) { return as_own_lines(it); }, notice.content));
                     },
                     [&](Exit exit) { exit_status_ = exit.status; },
                 },
                 message);
}

void Terminal::on_signal(int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) return send_(UserSignal{signal});
  if (signal == SIGTSTP || signal == SIGCONT) return send_(SuspendJob{signal == SIGTSTP});
  send_(StopJob{signal});
}

void Terminal::on_progress() {
  if (unacknowledged_ >= kTerminalWindow / 4 && console_.has_room())
    send_(OutputTaken{std::exchange(unacknowledged_, 0)});
  if (!owes_flushed_ || !console_.is_flushed()) return;
  owes_flushed_ = false;
  send_(Flushed{console_.is_cut_short()});
}

void Terminal::send_input() {
  static std::array<char, 65536> buffer;
  const auto count = read_some(input_.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  input_.want({});
  send_(Input{std::string(buffer.data(), *count)});
}

}  // namespace dlrun
