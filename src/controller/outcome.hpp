#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "diagnosis/stacks.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

inline constexpr int kExitHang = 124;

// The one fault that ended an attempt.
struct Cause {
  enum class Kind { kExit, kSignal, kSpawn, kHang, kNodeLost };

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
  std::vector<std::string> lines;  // Its exception or last words; for a hang, what dlrun saw.
  std::vector<StackGroup> stacks;
  std::optional<MissingFile> missing_file;

  std::vector<int> victims;
  std::vector<int> alike;  // They failed with the same exception.
  int stopped = 0;         // How many others were still running.
};

// How an attempt or a job ended.
struct Outcome {
  std::optional<Error> failure;  // Absent on success. A failure without a message is reported by its status alone.
  std::optional<Cause> cause;    // Absent too if the job was stopped, or could not be set up.
  bool was_stopped = false;

  int exit_status() const { return failure ? failure->status : 0; }
};

Outcome failed_by(Cause cause);

// A cause about this rank. The summary goes on with `what`.
Cause blame_rank(Cause::Kind kind, int status, const Plan& plan, int rank, const std::string& what);

Cause exit_of(const Exited& exited, const Plan& plan);
Cause abort_of(const Aborted& aborted, const Plan& plan);
Cause loss_of(int agent, const std::string& host, const std::string& reason);

// `host` is where the signal arrived, or empty for the launcher itself.
Outcome stopped_by_signal(int signal, const std::string& host);

}  // namespace dlrun
