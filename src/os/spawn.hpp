#pragma once

#include <sys/types.h>
#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <vector>
#include "base/environment.hpp"
#include "base/limits.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

// The CPUs that this process may run on. Sorted.
std::vector<int> own_cpus();

// Where a new process should run and allocate. It is made before the fork, so that apply() needs system calls only.
class Affinity {
 public:
  Affinity() = default;

  // No CPUs, or a negative node, leave that part as it is.
  Affinity(const std::vector<int>& cpus, int memory_node);

  // The node is preferred, not enforced, and a memory policy that the user has set (numactl) stays. Failure is no
  // reason not to run: a container may forbid either call.
  void apply() const;

 private:
  std::vector<unsigned long> cpus_;
  std::vector<unsigned long> nodes_;
};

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
  bool is_sibling = false;            // Its parent is this process's own.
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

// Has the kernel kill a process group when this object ends, or this process does, even by SIGKILL. A death signal
// reaches only a child, and none of that child's own.
class KillSwitch {
 public:
  // `leader` is a child that has not been reaped. Where descriptors are scarce, the group stays free.
  explicit KillSwitch(pid_t leader);

 private:
  std::array<Descriptor, 2> ends_;
};

}  // namespace dlrun
