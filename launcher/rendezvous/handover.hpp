// What passes from the leader of a joined job to the one after it. None of it is a command line or a variable.
#pragma once

#include <optional>
#include <string>

#include "launch/launch.hpp"
#include "succession/replica.hpp"

namespace dlrun {

// The part of the leader's job that its followers are told.
JobSpec shared_part_of(const JobSpec& job);
// This dlrun's own job, but for that part.
JobSpec own_job_within(const JobSpec& leaders, const Launch& own);

// Travels as a Replica's launch.
struct JobTerms {
  JobSpec job;  // The shared part.
  Shape shape;
  Timeouts timeouts;
  int other_nodes = 0;  // Those that would be left without the leader's.
  bool is_elected = false;
};

// Every line keeps its length, since a Replica's journal is updated by offset.
std::string without_command(std::string_view journal);

// The argument of a leader that a follower has started. Its stdin has a packed LeaderHandover, and its stdout is a
// socket whose end means that the follower has gone.
inline constexpr std::string_view kNextLeaderFlag = "--next-leader";

struct LeaderHandover {
  Launch launch;
  Inheritance inheritance;
};

// `own` is the follower's.
std::string pack_handover(const Launch& own, const JobTerms& terms, Inheritance inheritance);
std::optional<LeaderHandover> unpack_handover(std::string_view bytes);

}  // namespace dlrun
