#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bootstrap/bootstrap_process.hpp"
#include "bootstrap/staging.hpp"
#include "net/secret.hpp"

namespace dlrun {

// Brings a parcel to the nodes of a Slurm step with sbcast, and tells the shells that wait for it. The step's stdin
// cannot carry the files: Slurm stalls a long one when any task has exited.
class Broadcast {
 public:
  // `step` is as sbcast names it, and `srun` its bootstrap, which must outlive this.
  Broadcast(BootstrapProcess& srun, std::string step, const Introduction& introduction,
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
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace dlrun
