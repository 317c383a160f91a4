#pragma once

#include <string>

#include "coordinator/checkpoint_manager.hpp"
#include "protocol/messages.hpp"
#include "recovery/script_recovery.hpp"

namespace dlrun {

// All that an attempt has been told, for a head that moves. Its successor replays it, and so gets the same barriers,
// saves and commits under way, with no code to pack and unpack each of them.
struct AttemptRecording {
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20U;

  struct Event {
    Milliseconds time = 0;  // Since the attempt began.
    int agent = 0;
    std::optional<Report> report;  // Absent for a timer.
  };

  // As the attempt began.
  ScriptMemory script;
  OutputHistory output;

  std::string events;  // Packed, one after another.
  bool is_too_long = false;

  // As the head moves.
  Milliseconds age = 0;
  std::set<int> held_agents;

  // It leaves out what only the watchers of hangs and stragglers use, as they begin anew.
  void add(Milliseconds time, int agent, const Report* report);
  std::vector<Event> read() const;
};

}  // namespace dlrun
