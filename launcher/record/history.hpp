// A journal's events, sorted into the job's attempts.
#pragma once

#include "record/events.hpp"

namespace dlrun {

struct Span {
  Milliseconds begin = 0;
  Milliseconds end = 0;
};

// Times are those of the events.
struct PastAttempt {
  struct Checkpoint {
    std::string path;
    std::optional<std::int64_t> step;
    Span saving;
    std::int64_t count = 1;  // With those before it that were thinned out.
  };

  struct Step {
    Milliseconds time = 0;
    std::int64_t step = 0;
  };

  int requeue = 0;
  int number = 0;
  Milliseconds began = 0;
  std::optional<Milliseconds> launched;
  std::optional<Milliseconds> training;  // When the script's start-up was over, if it has given a sign.
  bool is_followed = false;              // A framework has told of its training, so dlrun sees all of its checkpoints.
  std::optional<Span> ending;            // From its fault, if any, until dlrun has decided that it is over.
  Milliseconds over = 0;                 // When the next one began, or its run has ended.

  std::vector<std::string> hosts;  // Of the nodes with ranks.
  std::int64_t world_size = 0;
  std::vector<std::string> resumed_from;
  std::vector<Checkpoint> checkpoints;
  std::vector<Step> steps;
  std::vector<Span> stalls;
  std::vector<Json> stragglers;
  Json result = Json::object();  // As much as is known of how it ended, in the report's keys.
};

struct History {
  Event job;         // The first.
  std::string id;    // Of the last run.
  std::string host;  // Of the last head.
  Span time;
  std::vector<Span> queued;
  std::vector<PastAttempt> attempts;
  std::vector<Json> findings;     // Of the write guards: the last of each head.
  Json outcome = Json::object();  // Empty if no end has been recorded or foreseen.
  bool is_running = false;
};

// A journal without an end is that of a running job if `now` is given, and otherwise of one whose head was lost.
History read_history(const std::vector<Event>& events, std::optional<Milliseconds> now = std::nullopt);

}  // namespace dlrun
