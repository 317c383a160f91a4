#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "transports/carrier_process.hpp"
#include "transports/parcel.hpp"
#include "wire/secret.hpp"

namespace dlrun {

// Brings a parcel to the nodes of a Slurm step with sbcast, and tells the shells that wait for it. The step's stdin
// cannot carry the files: Slurm stalls a long one when any task has exited.
class Broadcast {
 public:
  // `step` is as sbcast names it, and `srun` its carrier, which must outlive this.
  Broadcast(CarrierProcess& srun, std::string step, const Bootstrap& bootstrap,
            std::function<void(std::string reason)> on_failure);

  void cancel();

  // Call for every child that is reaped.
  void on_exit(pid_t pid, int wait_status);

 private:
  void try_next_path();

  CarrierProcess& srun_;
  std::string step_;
  Bootstrap bootstrap_;
  std::function<void(std::string)> on_failure_;
  std::vector<std::string> paths_;
  std::size_t tried_ = 0;
  Parcel parcel_;
  std::unique_ptr<CarrierProcess> sbcast_;
  LastLines errors_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace dlrun
