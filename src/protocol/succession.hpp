// How a job gets another head; docs/architecture.md has the reasoning. The head keeps a Replica on some agents, the
// voters. When it is lost, one of them polls the others and starts a head on its node, which adopts every agent.
//
//   head:   Replicate ...              (lost)
//   voter:            Replicated ...           Poll              (starts a head)  Adopt           Replicate
//   others:                                          PollAnswer                          Returned
//
// A head that is asked to move stops the reports first, so that the next one finds the attempt as it has left it.
//
//   head:    HoldReports              HoldReports              TakeOver
//   agents:               ReportsHeld              ReportsHeld           (one starts a head)  Adopt  HandedOver
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/time.hpp"
#include "protocol/members.hpp"

namespace dlrun {

// Orders the states of a job. Each head has a term of its own, higher than those before it; the first has 0.
struct LogPosition {
  std::int64_t term = 0;
  std::int64_t index = 0;

  auto operator<=>(const LogPosition&) const = default;
};

struct Voter {
  int agent = 0;
  Contact contact;
};

using Electorate = std::vector<Voter>;

struct Succession {
  std::vector<Electorate> electorates;  // Two while one replaces the other. Each must then agree.
  std::string witness_file;             // In the output directory; whoever makes it needs fewer votes. May be empty.
  std::string head_host;
  bool is_detached = false;  // So a head that hangs up has not been killed by the user.
  bool is_ending = false;
  std::string memory;  // The controller's, packed.
};

// An agent's Output up to this number.
struct OutputMark {
  int agent = 0;
  std::int64_t sequence = 0;
};

// A piece of a detached job's output.log.
struct LogEntry {
  LogPosition position;
  std::int64_t offset = 0;
  std::string bytes;
  std::vector<OutputMark> marks;
};

// What a head says of itself when it adopts an agent.
struct HeadState {
  std::int64_t term = 0;
  LogPosition position;
  bool keeps_attempt = false;  // The head has moved, and the ranks run on.
};

// Link messages.

// Would the callee follow a head that goes on from this position?
struct Poll {
  LogPosition position;
};

struct PollAnswer {
  bool is_willing = false;
  std::int64_t term = 0;
};

// Orders.

// What a voter's Replica lacks. One is under way at a time.
struct Replicate {
  bool replaces_log = false;
  std::vector<LogEntry> entries;
  std::optional<LogPosition> position;  // Absent if more entries follow. The fields below are then empty.
  std::optional<std::string> launch;
  std::optional<Succession> succession;
  std::size_t journal_from = 0;
  std::string journal;
};

// The agent's Output up to this number is safe. From the first of these on, it keeps the rest to send it again.
struct OutputKept {
  std::int64_t sequence = 0;
};

struct HoldReports {
  bool holds = true;
};

// Start a head with this Inheritance (succession/replica.hpp).
struct TakeOver {
  std::string inheritance;
};

// Reports.

struct Replicated {
  LogPosition position;
};

// The agent has killed its ranks, as the head has not been in touch with enough voters.
struct LeaseExpired {};

// The answer to an Adopt that comes too late.
struct Superseded {
  std::int64_t term = 0;
  LogPosition position;
  std::string head_host;
};

// It follows all that the agent has reported, its Output too.
struct ReportsHeld {
  Contact contact;
};

// The answer to TakeOver.
struct HandedOver {
  std::optional<Error> failure;
};

}  // namespace dlrun
