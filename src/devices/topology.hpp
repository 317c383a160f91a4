#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "devices/drivers.hpp"
#include "plan/machine.hpp"

namespace dlrun {

// A whole machine as hwloc sees it: this one, or the one in HWLOC_XMLFILE.
struct Topology {
  std::vector<Core> cores;
  std::vector<int> allowed_cpus;  // By the cgroup. Sorted.
  bool is_this_machine = true;
  std::map<std::string, Locality> pci_devices;  // By address.
  std::vector<Nic> nics;                        // The RDMA devices that are up or, without any, the network interfaces.

  // For a machine whose drivers cannot be asked.
  std::vector<Device> gpus;             // By address.
  std::vector<std::string> cuda_order;  // Their addresses, if it is recorded.
  bool gpus_are_amd = false;
};

// Absent if hwloc is not installed, or cannot read the machine. It changes the process's environment.
std::optional<Topology> load_topology();

}  // namespace dlrun
