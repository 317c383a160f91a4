#include "ctl/log_printer.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/own_lines.hpp"
#include "os/spawn.hpp"
#include "terminal/console.hpp"

namespace dlrun::ctl {

using Kind = OutputEntry::Kind;

LogPrinter::LogPrinter(OutputFilter filter)
    : filter_(std::move(filter)), mixers_(streams_meet() ? 1 : 2, LineMixer(false)) {
  for (LineMixer& mixer : mixers_) {
    mixer.set_labeller([this](int rank, Stream stream) { return labels_[{rank, stream}]; });
  }
}

void LogPrinter::print(const std::vector<OutputEntry>& entries) {
  for (const OutputEntry& entry : entries) {
    if (!failure_) print(entry);
  }
  write();
}

void LogPrinter::print(const OutputEntry& entry) {
  if (entry.kind == Kind::kOtherVersion) {
    failure_ = {"the job's output is in the format of a newer dlrun", "use the dlrun-ctl that came with it"};
    return;
  }
  if (entry.kind == Kind::kEnd) {
    exit_status_ = parse_in_range(entry.text, 0, 255).value_or(kExitOwnFailure);
    return;
  }
  if (entry.kind == Kind::kGap) {
    if (entry.attempt < filter_.attempt) return;
    end_lines();
    const std::string size = describe_bytes(parse_natural(entry.text).value_or(0));
    return add_own(
        lines_of("dlrun-ctl",
                 format("{} of the log are missing here: they stayed on another host, or the disk refused them", size),
                 Tone::kWarning));
  }
  if (filter_.attempt && entry.attempt != filter_.attempt) return;
  if (entry.attempt > attempt_) {
    attempt_ = entry.attempt;
    end_lines();
    if (!filter_.attempt) add_own(lines_of("dlrun", format("attempt {}", attempt_)));
  }
  if (entry.kind == Kind::kOut || entry.kind == Kind::kErr) {
    if (filter_.ranks && !includes(*filter_.ranks, entry.rank)) return;
    const Stream stream = entry.kind == Kind::kOut ? Stream::kOut : Stream::kErr;
    labels_[{entry.rank, stream}] = entry.label;
    mixer_of(stream).add(entry.rank, stream, entry.text);
  } else if (!filter_.ranks) {
    if (entry.kind == Kind::kError) end_lines();
    const Tone tone = entry.kind == Kind::kError     ? Tone::kError
                      : entry.kind == Kind::kWarning ? Tone::kWarning
                                                     : Tone::kPlain;
    add_own(lines_of("dlrun", entry.text, tone));
  }
}

// At once, so that it keeps its place among the lines of stdout.
void LogPrinter::add_own(const std::string& lines) {
  mixer_of(Stream::kErr).add(LineMixer::kOwnRank, Stream::kErr, lines);
  write();
}

void LogPrinter::say(std::string_view text) { add_own(lines_of("dlrun-ctl", text)); }

Milliseconds LogPrinter::on_idle() {
  if (const Milliseconds now = monotonic_now(); now >= last_tick_ + LineMixer::kTick) {
    last_tick_ = now;
    for (LineMixer& mixer : mixers_) mixer.tick();
    write();
  }
  return std::ranges::any_of(mixers_, &LineMixer::wants_ticks) ? LineMixer::kTick : kMinute;
}

void LogPrinter::end_lines() {
  for (LineMixer& mixer : mixers_) mixer.flush();
  write();
}

void LogPrinter::write() {
  const int problem = write_all(STDOUT_FILENO, mixers_.front().take());
  if (problem != 0 && !failure_) failure_ = {"cannot write to stdout: " + error_text(problem)};
  write_all(STDERR_FILENO, mixers_.back().take());
}

}  // namespace dlrun::ctl
