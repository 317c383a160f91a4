// All that another head needs to go on with a job, and the rules for counting votes.
#pragma once

#include <deque>
#include <functional>

#include "protocol/succession.hpp"

namespace dlrun {

struct Replica {
  LogPosition position;
  std::string launch;  // Packed.
  Succession succession;
  std::string journal;
  std::deque<LogEntry> log;  // The newest 64 MB.

  void append(LogEntry entry);
  void apply(Replicate update);
  LogPosition last_entry() const { return log.empty() ? LogPosition() : log.back().position; }
  std::int64_t log_end() const { return log.empty() ? 0 : log.back().offset + std::ssize(log.back().bytes); }
};

// What a head on a node is started with.
struct Inheritance {
  Replica replica;
  std::int64_t term = 0;
  int agent = 0;  // That of its own node.
  std::string secret;
  Milliseconds fence = 0;  // As in Returned.
  bool has_witness = false;
  std::optional<std::string> attempt;  // If the head has moved: the running attempt's packed AttemptRecording.
};

// Higher than `term`, and no other agent's.
std::int64_t next_term(std::int64_t term, int agent);

// Two halves need have no voter in common, but a half and a majority always do.
enum class Quorum { kHalf, kMajority };

std::size_t votes_needed(const Electorate& voters, Quorum quorum);
bool has_votes(const std::vector<Electorate>& electorates, Quorum quorum, const std::function<bool(int agent)>& votes);

// The result of trying to make a Succession's witness file.
enum class Witness { kMade, kFoundHeads, kFoundVoters, kFailed };

}  // namespace dlrun
