#include "root/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/format.hpp"
#include "os/own_lines.hpp"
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

std::string as_own_lines(std::string_view text) { return lines_of("dlrun", text); }

std::string as_own_lines(const Error& error) { return lines_of("dlrun", error); }

std::string as_own_lines(Verbosity verbosity, std::string_view text) {
  return lines_of("dlrun", text, verbosity == Verbosity::kQuiet ? Tone::kWarning : Tone::kPlain);
}

Console::Destination::Destination(Console& console, Stream of_stream)
    : descriptor(of_stream == Stream::kOut ? STDOUT_FILENO : STDERR_FILENO),
      mixer(console.style_.label),
      writer({.on_progress = console.handlers_.on_progress, .on_error = [this, &console, of_stream](int, int error) {
                if (!std::exchange(broken, true)) console.handlers_.on_broken(of_stream, error);
              }}) {}

Console::Console(Style style, Handlers handlers)
    : style_(style), handlers_(std::move(handlers)), ticker_([this] { tick(); }) {
  destinations_.push_back(std::make_unique<Destination>(*this, Stream::kOut));
  if (!streams_meet()) destinations_.push_back(std::make_unique<Destination>(*this, Stream::kErr));
}

void Console::label_ranks(const JobSpec& job, const Plan& plan) {
  if (!style_.tag && !chooses_any(job.torchrun.logs.tee)) return;
  const auto labeller = [style = style_, options = job.torchrun, plan](int rank, Stream stream) {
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
  for (const auto& destination : destinations_) {
    destination->mixer.flush();
    pass_on(*destination);
  }
  if (failure && !failure->message.empty()) write(LineMixer::kOwnRank, Stream::kErr, as_own_lines(*failure));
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
  if (destination.broken) return;
  stamp(destination);
  destination.mixer.add(rank, stream, bytes);
  pass_on(destination);
}

void Console::pass_on(Destination& destination) {
  std::string bytes = destination.mixer.take();
  if (!destination.broken) destination.writer.write(destination.descriptor, std::move(bytes));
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

}  // namespace dlrun
