#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/resource_limit.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "os/affinity.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

struct Command {
  std::string path;                    // What to execute; it is not looked up.
  std::vector<std::string> arguments;  // From argv[0].
  Environment environment;
  std::string directory;        // Empty to stay in the current one.
  int orphan_signal = SIGKILL;  // What it gets when its parent dies.
  Affinity affinity;
  // Slurm may send these two to every process of a job, and only the ranks are meant.
  bool ignores_user_signals = true;
  std::vector<ResourceLimit> limits;  // In place of the inherited ones.
};

// What becomes the child's descriptors 0, 1 and 2. Each is above 2.
struct Streams {
  int input;
  int output;
  int error;
};

struct Child {
  pid_t pid;
  Descriptor failure;  // Ends once exec succeeds; otherwise read_spawn_failure has the reason.
};

struct SpawnFailure {
  enum class Step { kEnterDirectory, kExecute };
  Step step;
  int error_number;
};

// Starts `command` as the leader of a new session, with no other descriptor and no inherited signal settings. It does
// not wait for exec, which can stall on a network file system. The child counts as an orphan when the calling thread
// ends, so call this from the main thread.
Child spawn(const Command& command, Streams streams);

// Call once the child has exited.
std::optional<SpawnFailure> read_spawn_failure(const Descriptor& failure);

// Raises this process's limit on descriptors. Children of spawn get the old limit back.
void raise_descriptor_limit();

// The limits that a child of spawn inherits, of the kinds that Slurm passes to a job.
std::vector<ResourceLimit> inherited_limits();

// Runs a short command to its end and returns its stdout. Fails if it takes longer than `limit` or exits non-zero.
// It blocks and reaps, so use it only before an event loop starts.
Result<std::string> capture_output(const Command& command, Milliseconds limit);

Milliseconds monotonic_now();
Milliseconds wall_clock_now();

}  // namespace dlrun
