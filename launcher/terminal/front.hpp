// The front is the process that the user's shell sees. It does all that concerns job control: signals, Ctrl-Z, and
// reading stdin. So it can be stopped while the process behind it goes on sending heartbeats.
#pragma once

#include <functional>

#include "launch/launch.hpp"
#include "os/signals.hpp"

namespace dlrun {

// What the front hands to the process behind it.
struct FromFront {
  Descriptor lifeline;
  Descriptor input;     // The user's stdin; empty if no rank reads it.
  Descriptor keyboard;  // See keyboard.hpp; empty unless stdin is a terminal.
};

// What the process behind the front releases its watchdog with, packed, when the job no longer depends on the front.
struct FrontRelease {
  enum class Sequel : std::uint8_t {
    kExit,    // With 0.
    kAttach,  // The front goes on as dlrun-ctl attach.
  };

  Sequel sequel = Sequel::kExit;
  std::string output;  // For stdout.
  std::string notice;
};

// Runs `body` in a child, as its watchdog. Returns the exit status, or dies of the signal that ended the job.
// `attach` carries out that sequel, and ends the process.
int run_front(const Launch& launch, std::function<void(FromFront)> body, const std::function<void()>& attach = nullptr);

// nohup ignores SIGHUP, and a script ignores Ctrl-C for what it starts with &. An explicit `kill -INT` still counts.
bool is_waived(ReceivedSignal signal);

// The parts of run_front, for a process that is not the front's child. Signals must be blocked. `watch` waits for the
// process and returns its wait status.
using SignalHandler = std::function<void(ReceivedSignal)>;
Pipe make_input_pipe(const Launch& launch);
int serve_shell(Descriptor input, Descriptor keyboard, const std::function<void(int)>& forward,
                const std::function<int(const SignalHandler&)>& watch);

}  // namespace dlrun
