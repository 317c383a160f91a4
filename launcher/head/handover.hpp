// What passes between the terminal, which is the dlrun that a batch script has started, and the job's head in its own
// step. head_step.hpp says why they are apart. Both are the same program on one node, so they share a Unix socket.
//
//   terminal -> head   the job and its descriptors, once; then TerminalEvents
//   head -> terminal   the launcher's wait status
#pragma once

#include <optional>
#include <vector>

#include "bootstrap/bootstrap_process.hpp"
#include "head/launch.hpp"

namespace dlrun {

struct Handover {
  Launch launch;
  Environment environment;
  pid_t batch_shell = 0;
  std::vector<StartedBootstrap> bootstraps;  // They stay the terminal's children.
  Descriptor input;                          // As in FromFront.
};

struct TerminalEvent {
  pid_t bootstrap = 0;  // It has ended; 0 if the terminal has had a signal.
  int value = 0;        // The wait status, or the signal.
};

// Sends this process's stdout and stderr along. Returns 0 or an errno value.
int send_handover(int socket, const Handover& handover);

// Makes the sender's stdout and stderr this process's. Absent if the sender has hung up.
std::optional<Handover> receive_handover(int socket);

template <typename Record>
void send_record(int socket, const Record& record) {
  write_all(socket, {reinterpret_cast<const char*>(&record), sizeof record});
}

}  // namespace dlrun
