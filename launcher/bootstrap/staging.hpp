// The copy of dlrun for a node that has none. The node's side begins in remote_command.cpp, and goes on in
// machine/installation.hpp.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "net/secret.hpp"
#include "os/background.hpp"

namespace dlrun {

struct PackedFiles {
  std::string files;   // One after another.
  std::string script;  // It knows their names, sizes and hash.
};
using StagedFiles = std::shared_ptr<const PackedFiles>;

// Reads the files, unless earlier ones are still in use. It blocks.
StagedFiles pack_staged_files();

// The line that has a waiting shell unpack the files and become the agent. `open` is shell code that puts them on
// descriptor 3.
std::string unpack_line(const PackedFiles& packed, std::string_view open);

// Brings the staged files to the nodes of a Slurm step with sbcast, and tells the shells that wait for it. The step's
// stdin cannot carry the files: Slurm stalls a long one when any task has exited.
class Broadcast {
 public:
  // `step` is as sbcast names it, and `srun` its bootstrap, which must outlive this. A step in Pyxis `has_own_tmp`.
  Broadcast(BootstrapProcess& srun, std::string step, bool has_own_tmp, const Introduction& introduction,
            std::function<void(std::string reason)> on_failure);

  void cancel();

  // Call for every child that is reaped.
  void on_exit(pid_t pid, int wait_status);

 private:
  void try_next_path();

  BootstrapProcess& srun_;
  std::string step_;
  Introduction introduction_;
  std::function<void(std::string)> on_failure_;
  std::vector<std::string> paths_;
  std::size_t tried_ = 0;
  StagedFiles staged_files_;
  std::unique_ptr<BootstrapProcess> sbcast_;
  LastLines errors_;
  BackgroundTasks background_;
};

}  // namespace dlrun
