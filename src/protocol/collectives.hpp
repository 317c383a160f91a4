// What the nodes know of their ranks' collectives. While all is well, only Progress travels, and each parent reduces
// its branch's to one. The head asks for the ranks' records once something has waited.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace dlrun {

inline constexpr Milliseconds kCountInterval = 2 * kSecond;

// Asks every node for its Progress.
struct Count {
  int round = 0;
  bool samples_finely = false;  // Until the next, the ranks are to take more samples of their waiting.
};

// How much of the time since the last Count each of a node's ranks has spent waiting in collectives.
struct WaitingShares {
  static constexpr char kUnknown = 127;

  int first_rank = 0;
  std::string percents;  // One byte for each rank.
};

struct Progress {
  int round = 0;  // 0 if unasked: the node has begun to have counts.
  int nodes = 1;
  int ranks = 0;
  // Since any rank's count has moved. Absent if none has counts.
  std::optional<Milliseconds> since_progress;
  Milliseconds longest_wait = 0;  // Of a rank whose counts stand still while one of its calls is unfinished.
  std::vector<WaitingShares> shares;

  void add(Progress other);
};

struct RankStride {
  int first = 0;
  int count = 0;
  int step = 1;
};

// One order of collectives: a process group on one backend, or a communicator.
struct ProcessGroup {
  std::string id;    // The same on all members.
  std::string name;  // For the user.
  std::vector<RankStride> members;
  std::int64_t count = 0;    // The place of this rank's last call in the group's order.
  int generation = 0;        // See CollectiveRecord.
  bool is_on_gpu = false;    // A call only enqueues work, so the rank blocks later, anywhere.
  bool is_threaded = false;  // Another thread than the main one has called in it.
};

// What many calls have in common.
struct CallKind {
  int group = 0;  // An index.
  std::string name;
  std::string size;         // "4 x float32".
  std::int64_t bytes = 0;   // 0 where the members' sizes may differ.
  std::optional<int> peer;  // Of a send or a receive.
  std::string place;        // "train.py:38"; empty if unknown.
};

struct CollectiveCall {
  int kind = 0;               // An index.
  std::int64_t sequence = 0;  // Its place in the group's order; 0 if it has none that members agree on.
  bool is_done = true;
};

enum class ThreadState : std::uint8_t { kUnknown, kRunning, kOnFutex, kInOtherCall };

// A rank's last calls. It goes up unasked just before the exit of a rank that has failed.
struct CollectiveRecord {
  int rank = 0;
  bool has_left = false;  // The process has ended. If it has left no calls, nothing is known of them.
  int generation = 0;     // It rises when the rank destroys all its groups.
  ThreadState main_thread = ThreadState::kUnknown;
  std::string exception;  // That the main thread is handling, as when a `finally` has made the call.
  Milliseconds since_progress = 0;
  // Of the first unfinished call, or else the last: how long ago it was made, and how long the library lets it wait.
  Milliseconds age = 0;
  Milliseconds timeout = 0;  // 0 for ever.
  std::vector<ProcessGroup> groups;
  std::vector<CallKind> kinds;
  std::vector<CollectiveCall> calls;  // The oldest first.

  // Whether every index is in range, and every rank below `world_size`.
  bool is_sound(int world_size) const;
};

std::vector<int> ranks_in(const std::vector<RankStride>& strides);

}  // namespace dlrun
