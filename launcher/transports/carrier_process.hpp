#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>

#include "os/event_loop.hpp"
#include "transports/carrier.hpp"

namespace dlrun {

struct StartedCarrier {
  Child child{};
  Descriptor stdio;  // One socket for both stdin and stdout.
  Descriptor errors;
};

// A local carrier forks without exec, so it must be started before the event loop exists.
StartedCarrier start_carrier(const Carrier& carrier);

// Reads a running carrier's streams by line.
class CarrierProcess {
 public:
  struct Handlers {
    std::function<void(std::string_view)> on_output_line;
    std::function<void(std::string_view)> on_error_line;
  };

  CarrierProcess(StartedCarrier started, Handlers handlers);

  pid_t pid() const { return child_.pid; }
  std::optional<SpawnFailure> spawn_failure() const { return read_spawn_failure(child_.failure); }

  // For a few bytes only, which fit the socket's buffer.
  void write(std::string_view bytes) const;

  // Hands stdin and stdout over, to carry a link.
  Descriptor take_stdio();
  void close_stdio() { stdio_.watch = {}; }

  // Reads what has arrived. Call once the process has exited.
  void drain();

  // Counts a line of stdout among the errors: a login shell may well say there why it exits.
  void remember(std::string_view line);

  // The last lines of stderr, each on a new, indented line.
  std::string recent_errors() const;
  void forget_errors() { recent_errors_.clear(); }

 private:
  struct Reader {
    Watch watch;
    std::string partial;
    std::function<void(std::string_view)> on_line;

    bool read();
  };

  Child child_;
  Reader stdio_;
  Reader errors_;
  std::deque<std::string> recent_errors_;
};

}  // namespace dlrun
