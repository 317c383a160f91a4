#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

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
  // The same, for an agent that has announced itself and may be one that endures.
  void dismiss_agent();

  // Reads what has arrived. Call once the process has exited.
  void drain();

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
};

// The end of what a carrier has said.
class LastLines {
 public:
  void add(std::string_view line);
  void clear() { lines_.clear(); }

  // Each on a new, indented line.
  std::string text() const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace dlrun
