#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "diagnosis/stacks.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

inline constexpr int kExitHang = 124;

// The place in a group's order at which ranks are stuck, and what each has called there.
struct StuckCollective {
  struct Call {
    std::string name;
    std::string size;
    std::string place;
    std::vector<int> ranks;
  };

  std::string group;
  std::int64_t sequence = 0;
  std::vector<Call> calls;  // The rarest first.
  std::vector<int> missing;
};

// The one fault that ended an attempt.
struct Cause {
  enum class Kind { kExit, kSignal, kSpawn, kHang, kNodeLost, kGpu };

  Kind kind = Kind::kExit;
  int status = kExitOwnFailure;  // The job's.
  std::string summary;           // "rank 5 on gpu-02 (GPU 1) exited with status 1".
  std::string hint;

  std::optional<int> rank;  // A hang may have none of these.
  std::optional<int> agent;
  std::string host;
  std::optional<std::string> gpu;

  int signal = 0;
  bool out_of_memory = false;
  bool lacks_shared_memory = false;
  bool is_final = false;           // A restart would be of no use, or against the user's will.
  std::vector<std::string> lines;  // Its exception or last words; for a hang, what dlrun saw.
  std::vector<StackGroup> stacks;
  std::optional<MissingFile> missing_file;
  std::optional<StuckCollective> collective;
  std::optional<GpuTrouble> gpu_trouble;

  std::vector<int> victims;
  std::vector<int> alike;  // They failed with the same exception.
  int stopped = 0;         // How many others were still running.
};

// A cause about this rank. The summary goes on with `what`.
Cause blame_rank(Cause::Kind kind, int status, const Plan& plan, int rank, const std::string& what);

Cause exit_of(const Exited& exited, const Plan& plan);
// Absent unless a quit in its debugger explains why the rank has exited, or was leaving when dlrun stopped it.
std::optional<Cause> end_by_debugger(const Exited& exited, bool was_stopped, const Plan& plan);
Cause abort_of(const Aborted& aborted, const Plan& plan);
Cause loss_of(int agent, const std::string& host, const std::string& reason);
// In place of the first loss, when other nodes have fallen silent with that one.
Cause loss_of_several(Cause first, const std::string& hosts, bool are_all);

}  // namespace dlrun
