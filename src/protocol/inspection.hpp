// What the head can ask of the nodes about their ranks. Nothing is sent unasked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "protocol/collectives.hpp"

namespace dlrun {

// A node's /dev/shm, in bytes. Both are 0 if it was not looked at.
struct SharedMemory {
  std::int64_t free = 0;
  std::int64_t total = 0;
};

// What a rank's exception shows, or else the end of its stderr.
struct Symptom {
  enum class Kind : std::uint8_t {
    kNone,
    kException,  // One of its own.
    kPeerGone,   // Its connection to another rank broke.
    kTimeout,    // It gave up waiting for other ranks.
  };

  Kind kind = Kind::kNone;
  std::vector<std::string> lines;  // The exception and its place, or else the last lines. Printable.
  bool is_raised = false;          // Python has said that this exception ends the program. Otherwise it is only text.
  SharedMemory shared_memory;

  bool is_consequence() const { return kind == Kind::kPeerGone || kind == Kind::kTimeout; }
};

struct Frame {
  std::string file;  // For a native frame, it may be a library.
  int line = 0;      // 0 if unknown.
  std::string function;

  bool operator==(const Frame&) const = default;
};

// Of a rank and the processes below it, the state that says most.
enum class RankState : std::uint8_t { kSleeping, kRunning, kUninterruptible, kStopped, kDebugged };

// A stack, and how many samples have shown it.
struct StackSamples {
  std::vector<Frame> stack;
  int count = 0;
};

// What a live view shows of a rank. Each is absent if it is not known.
struct RankActivity {
  std::optional<std::int64_t> step;         // As the script's framework counts.
  std::optional<std::int64_t> collectives;  // How many it has called.
  std::optional<Milliseconds> waited;       // In them, during `observed`.
  Milliseconds observed = 0;
  std::optional<int> gpu_percent;
  std::optional<std::int64_t> gpu_used_bytes;
  std::optional<std::int64_t> gpu_total_bytes;
};

struct RankView {
  int rank = 0;
  int pid = 0;
  RankState state = RankState::kSleeping;
  Milliseconds cpu = 0;  // These two include its descendants.
  std::int64_t resident_bytes = 0;
  Milliseconds since_output = 0;
  Milliseconds since_progress = 0;  // Output, a heartbeat or a call to the coordinator.
  Symptom symptom;
  std::vector<Frame> stack;             // The main thread's, innermost first.
  std::string stack_problem;            // Why there is none.
  std::string gpu_trouble;              // "its GPU is throttled to 40% of its clock because it is too hot".
  std::optional<int> gpu_busy_percent;  // Of the time in its last readings.
  bool gpu_spins = false;               // It is busy and touches no memory, as while NCCL waits for other ranks.
  std::vector<StackSamples> profile;
  RankActivity activity;
};

struct StoreWait {
  int rank = 0;
  std::string key;
};

struct Inspect {
  enum class Depth : std::uint8_t { kRanks, kWaits, kStacks };  // Each includes those before it.

  int round = 0;
  Depth depth = Depth::kRanks;
  Milliseconds limit = 0;
  std::vector<int> ranks;         // Ascending; empty for all.
  bool with_collectives = false;  // Their records.
  bool counts_output = true;      // As progress.
  bool may_use_tools = true;      // A debugger that shows a native stack stops the rank for a moment.
  Milliseconds profile_time = 0;  // For how long to sample the ranks' stacks. It is part of `limit`.
  bool with_activity = false;

  bool concerns(int rank) const { return ranks.empty() || std::binary_search(ranks.begin(), ranks.end(), rank); }
};

struct Inspected {
  int round = 0;
  std::vector<RankView> ranks;  // Those that still run.
  std::vector<StoreWait> store_waits;
  std::vector<int> store_visitors;
  std::vector<CollectiveRecord> collectives;  // A rank that cannot answer has none.
};

}  // namespace dlrun
