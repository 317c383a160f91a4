#pragma once

#include <optional>
#include <vector>

#include "base/result.hpp"
#include "plan/rank_set.hpp"
#include "record/output_log.hpp"
#include "terminal/line_mixer.hpp"

namespace dlrun::ctl {

struct OutputFilter {
  std::optional<RankSet> ranks;  // With these, dlrun's own lines are left out.
  std::optional<int> attempt;
};

// Shows the entries of a kept output on stdout and stderr, as dlrun would have. It blocks.
class LogPrinter {
 public:
  explicit LogPrinter(OutputFilter filter);
  LogPrinter(const LogPrinter&) = delete;
  LogPrinter& operator=(const LogPrinter&) = delete;

  void print(const std::vector<OutputEntry>& entries);
  // A line of dlrun-ctl's own.
  void say(std::string_view text);

  // Call while nothing comes, so that an unfinished line shows. Returns when to call it again.
  Milliseconds on_idle();
  void end_lines();

  // The job's, once its end has come.
  std::optional<int> exit_status() const { return exit_status_; }
  // Why it can print no more.
  const std::optional<Error>& failure() const { return failure_; }

 private:
  void print(const OutputEntry& entry);
  void add_own(const std::string& lines);
  LineMixer& mixer_of(Stream stream) { return stream == Stream::kOut ? mixers_.front() : mixers_.back(); }
  void write();

  const OutputFilter filter_;
  std::vector<LineMixer> mixers_;  // Only one when both streams lead to the same file.
  std::map<std::pair<int, Stream>, std::string> labels_;
  int attempt_ = 0;
  Milliseconds last_tick_ = 0;
  std::optional<int> exit_status_;
  std::optional<Error> failure_;
};

}  // namespace dlrun::ctl
