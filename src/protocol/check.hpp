// What the head and the agents say under --check, in place of Prepare and all that follows it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/machine.hpp"
#include "plan/plan.hpp"
#include "protocol/python_installation.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

enum class Test : std::uint8_t {
  kContact,    // Brings the job. The agent answers with Ready.
  kClock,      // The agent answers at once. Each further test runs in a process of its own, which may hang or crash.
  kSetup,      // With --setup, the next two wait for its answer.
  kFiles,      //
  kDevices,    //
  kMark,       // Leave a file of this name where the output would go.
  kFindMark,   //
  kNetwork,    // Once the job's network is chosen: what the libraries would use.
  kAllReduce,  // For each rank. Without an NCCL id, the rank makes one and tells it first.
};

// The rows of the table, in its order.
enum class Subject : std::uint8_t {
  kReach,
  kSetup,
  kNetwork,
  kGpus,
  kBusyGpus,
  kDriver,
  kNccl,
  kPython,
  kProgram,
  kOutput,
  kSharedMemory,
  kLockedMemory,
  kDescriptors,
  kClock,
  kRanks,
  kAllReduce,
};

struct CheckOrder {
  Test test = Test::kContact;
  std::optional<JobSpec> job;
  std::string text;                   // The mark's name, or NCCL's id.
  std::vector<Environment> ranks;     // What each adds to the node's variables.
  std::vector<std::string> defaults;  // Those of them that give way to the node's own values.
  std::optional<NodePlan> node;
  int round = 0;  // Of kAllReduce. A later one ends the processes of those before it.
};

struct Complaint {
  Subject subject = Subject::kReach;
  Error error;  // It says "the node", so that equal ones can be shown together.
  bool is_fatal = true;
};

// What kDevices finds. Each is empty where it is not known.
struct Versions {
  std::string python;
  std::string torch;
  std::string driver;
  std::string nccl;
};

// What kFiles finds. A number is negative where it is not known.
struct FileFacts {
  std::string program_digest;
  std::int64_t output_bytes = -1;  // These two are free space.
  std::int64_t shared_memory_bytes = -1;
  std::int64_t lockable_bytes = -1;
  std::int64_t descriptors = -1;
};

struct CheckAnswer {
  Test test = Test::kContact;
  std::int64_t time = 0;  // Of kClock: milliseconds since 1970.
  FileFacts files;
  Versions versions;
  std::vector<Complaint> complaints;
  std::optional<Machine> machine;
  std::string text;  // The mark's path, NCCL's library, or NCCL's id.
  bool is_final = true;
  PythonInstallation python;
  int round = 0;
};

}  // namespace dlrun
