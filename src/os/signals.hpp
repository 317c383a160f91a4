#pragma once

// dlrun has no signal handlers. It blocks the signals that matter before it has threads, and reads them as events.

#include <sys/types.h>

#include <optional>

#include "os/descriptor.hpp"

namespace dlrun {

struct ReceivedSignal {
  int number;
  bool from_terminal;
  pid_t sender;
};

// Children that fork without exec inherit this.
void block_signals();

// A non-blocking descriptor from which the blocked signals of the calling process can be read.
Descriptor open_signal_source();
std::optional<ReceivedSignal> read_signal(int source);

// Whether whoever started dlrun had it ignore this signal, as nohup does.
bool is_ignored(int signal);

// Lets a blocked signal have its default effect on this process, now.
void succumb_to(int signal);

}  // namespace dlrun
