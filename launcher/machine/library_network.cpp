#include "machine/library_network.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "variables/network.hpp"

namespace dlrun {
namespace {

// NCCL before 2.23 knows no NCCL_CONF_FILE, and looks in the account's home whatever HOME says. All that any release
// might read counts.
std::vector<std::string> nccl_files(const Command& worker) {
  std::vector<std::string> paths;
  if (const auto named = lookup(worker.environment, "NCCL_CONF_FILE"))
    paths.push_back(resolve_path(worker.directory, *named));
  for (const char* name : {"nccl.conf", "rccl.conf"}) {
    for (const auto& home : {lookup(worker.environment, "HOME"), lookup(current_environment(), "HOME")}) {
      if (home) paths.push_back(format("{}/.{}", *home, name));
    }
    paths.push_back(format("/etc/{}", name));
  }
  return paths;
}

// Given no interface, Gloo and TensorPipe take the first of this node's addresses that its name stands for.
bool own_name_works(const Reachability& reachability, const std::vector<Interface>& addresses) {
  for (const auto& address : resolve_host(own_host_name())) {
    const bool is_own = std::ranges::count(addresses, address, &Interface::address) > 0;
    if (is_own || Interface{.address = address}.is_loopback()) return reachability.reaches(address);
  }
  return false;
}

Error only_later_address(std::string_view libraries, const std::string& interface, const std::string& remedy) {
  return {format("{} will fail between nodes: the address that the others reach is not the first of {}", libraries,
                 printable(interface)),
          format("ask the administrator to put it first{}", remedy)};
}

}  // namespace

Environment read_nccl_settings(const Command& worker) {
  Environment settings = worker.environment;
  for (const auto& path : nccl_files(worker)) {
    if (check_file(path, R_OK) == 0) add_nccl_file(read_small_file(path).value_or(""), settings);
  }
  return settings;
}

LibraryNetwork choose_library_network(const NodePlan& node, const Command& worker, bool is_simulated) {
  Reachability reachability = node.reachability;
  // A job on one machine works on any address, and loopback would shut out a peer from outside the job.
  if (reachability.reached.empty() && !is_simulated) return {node.interface};
  if (reachability.reached.empty()) reachability.reached = {"127.0.0.1"};

  const auto addresses = list_all_addresses();
  LibraryNetwork network;
  if (const auto name = nameable_interface(node.interface, reachability, addresses)) {
    network.interface = network.defaults[kGlooInterfaces] = network.defaults[kTensorPipeInterface] = *name;
  } else if (!worker.environment.contains(kGlooInterfaces) && !own_name_works(reachability, addresses)) {
    network.faults.push_back(
        only_later_address("Gloo and PyTorch's RPC", node.interface, ", or to have the node's name resolve to it"));
  }

  // The files can only take defaults away, unless they choose a family. A job that needs none is spared a home
  // directory that stalls.
  auto nccl = nccl_defaults(worker.environment, reachability, addresses);
  if (nccl != Environment()) nccl = nccl_defaults(read_nccl_settings(worker), reachability, addresses);
  if (nccl) network.defaults.merge(*nccl);
  if (!nccl && node.gpus && !node.gpus->ids.empty())
    network.faults.push_back(only_later_address("NCCL", node.interface, ""));
  return network;
}

std::string find_master_name(const World& world, bool is_master) {
  if (world.master_names.empty()) return {};
  const auto leads_to_master = [&](const std::string& name) {
    const auto addresses = name.empty() ? std::vector<std::string>() : resolve_host(name);
    return std::ranges::any_of(addresses, [&](const std::string& address) {
      return std::ranges::count(world.master_addresses, address) > 0 ||
             (is_master && Interface{.address = address}.is_loopback());
    });
  };
  for (const auto& name : world.master_names) {
    if (name.find(':') == std::string::npos && leads_to_master(name)) return name;
  }
  const std::string registered = name_of_address(world.master_address);
  return leads_to_master(registered) ? registered : "";
}

}  // namespace dlrun
