// A large job over ssh, with every frame encoded and counted. The launcher is a Root. The agents pass messages with the
// real Router and Combiner, and their ranks are scripted: each prints a line, comes to a barrier, and exits.
// docs/benchmarks.md lists the delays that are assumed.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>

#include "controller/actions.hpp"

namespace dlrun::sim {

// In a failure one rank raises, and all the others die of that first. After training, the ranks have made collectives
// for kTrainingTime before they exit.
enum class Ending { kSuccess, kFailure, kAfterTraining };

inline constexpr Milliseconds kTrainingTime = 2 * kMinute;

struct Traffic {
  std::int64_t frames_to_root = 0;
  std::int64_t frames_at_root = 0;  // Both ways.
  std::int64_t bytes_at_root = 0;
  std::int64_t frames = 0;  // On all links.
  std::int64_t bytes = 0;
};

struct Figures {
  enum Phase { kLaunch, kOutput, kBarrier, kEnd, kWholeJob };

  std::array<Traffic, kWholeJob + 1> traffic;
  int branches = 0;
  Milliseconds launch_time = 0;  // Until the last rank runs.
  int released_ranks = 0;
  std::size_t lines_shown = 0;
  int stragglers = 0;
  int culprit = 0;
  Conclude conclusion;
};

// Gets all that the Root does: each frame, or none when only time has passed.
using Recorder = std::function<void(std::string_view frame, Milliseconds now)>;

Figures simulate_large_job(int nodes, Ending ending, const Recorder& record = {});

}  // namespace dlrun::sim
