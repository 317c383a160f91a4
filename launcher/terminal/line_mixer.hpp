#pragma once

// Merges the streams of many ranks into one, line by line.
//
// Two wishes conflict: lines should be whole, and a prompt or a progress bar should show before its newline. So an
// unfinished line is shown once its writer pauses, and the others then wait for that line to end. Only if it stays
// open for long, or is a progress bar, does the mixer end it with a newline of its own.
//
// Time is counted in ticks, which the caller withholds while the reader is slow: a line is not late when dlrun itself
// is holding its end back.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

class LineMixer {
 public:
  static constexpr Milliseconds kTick = 10;
  static constexpr int kOwnRank = -1;  // dlrun's own lines, which get no prefix.

  using Labeller = std::function<std::string(int rank, Stream)>;

  // With `label`, lines begin with "[RANK] ".
  explicit LineMixer(bool label);

  // Labels of another kind, from now on.
  void set_labeller(Labeller labeller) { labeller_ = std::move(labeller); }

  // Text to put before each line from now on.
  void set_stamp(std::string stamp) { stamp_ = std::move(stamp); }

  // Empty `bytes` say that the stream has ended.
  void add(int rank, Stream stream, std::string_view bytes);

  bool wants_ticks() const { return !waiting_.empty(); }
  void tick();

  // Releases all that waits. Whatever comes later begins a new line.
  void flush();

  // The merged bytes since the last call.
  std::string take() { return std::exchange(merged_, {}); }

 private:
  using Source = std::pair<int, Stream>;

  struct Waiting {
    std::string text;
    std::size_t whole = 0;  // The length of the complete lines in `text`.
    std::int64_t since = 0;
    bool redraws = false;  // The unfinished line has a carriage return, as progress bars do.
    bool cut = false;      // The unfinished line is where a stdio buffer ran full, so nobody is waiting to see it.
    bool ended = false;
  };

  struct OpenLine {
    Source source;
    std::int64_t last_progress = 0;
    bool redraws = false;
    bool ended = false;
  };

  void serve(Source source);
  void serve_all();
  bool is_ripe(const Waiting& waiting) const;
  bool must_yield_to(const Waiting& waiting) const;
  void end_open_line(const Waiting& next);
  void emit(Source source, std::string_view text);
  void emit_with_prefix(const std::string& prefix, std::string_view text);

  Labeller labeller_;
  std::string stamp_;
  std::int64_t now_ = 0;
  std::int64_t last_arrival_ = 0;
  std::map<Source, Waiting> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::optional<OpenLine> open_;
  std::set<Source> ended_early_;  // Their current line already has the mixer's newline.
  char last_byte_ = '\n';
  std::string merged_;
};

}  // namespace dlrun
