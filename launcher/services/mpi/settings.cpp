#include "services/mpi/settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/affinity.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

// Killed ranks would leave their segments in /dev/shm, and pretend nodes would open each other's. ScratchSpace removes
// the folder.
void add_shared_memory(const Venue& venue, Environment& defaults) {
  std::string folder = format("/dev/shm/{}-shm", name_of(venue.scratch));
  if (mkdir(folder.c_str(), S_IRWXU) != 0) folder = venue.scratch;
  for (const char* component : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"})
    defaults[format("OMPI_MCA_{}_backing_directory", component)] = folder;
}

// Left alone, they try every interface, Docker's too, or go by a host name that stands for 127.0.1.1.
void add_network(const Venue& venue, Environment& defaults) {
  const std::string& interface = venue.node.interface;
  if (venue.world.hosts.size() == 1 || interface.empty()) return;
  defaults["MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE"] = interface;
  defaults["FI_TCP_IFACE"] = interface;
  // UCX has one list for all transports, so it would keep the ranks off InfiniBand.
  if (list_directory("/sys/class/infiniband").empty()) defaults["UCX_NET_DEVICES"] = interface;
}

// Omni-Path's libraries need a key that all ranks share. It tells jobs apart, and is no secret.
std::string transport_key(const Venue& venue) {
  const std::size_t hash = std::hash<std::string>()(world_name(venue));
  return format("{:016x}-{:016x}", hash, ~hash);
}

// Which installation a worker will load cannot be known. The one on PATH is the likely one.
std::vector<std::string> open_mpi_files(const Environment& environment) {
  std::vector<std::string> paths = {"/etc/openmpi/openmpi-mca-params.conf"};
  if (const auto home = lookup(environment, "HOME")) paths.push_back(*home + "/.openmpi/mca-params.conf");
  if (const auto prefix = lookup(environment, "OPAL_PREFIX")) paths.push_back(*prefix + "/etc/openmpi-mca-params.conf");
  const auto tool = find_executable("ompi_info", environment);
  if (const auto real = tool ? real_path(*tool) : std::nullopt)
    paths.push_back(parent_of(parent_of(*real)) + "/etc/openmpi-mca-params.conf");
  const std::string listed = lookup(environment, "OMPI_MCA_mca_base_param_files").value_or("");
  for (const std::string_view path : split(listed, ',')) paths.emplace_back(path);
  return paths;
}

}  // namespace

std::string world_name(const Venue& venue) { return format("dlrun-{}-{}", venue.job.id, venue.world.attempt); }

Environment prepare_mpi_defaults(const Venue& venue) {
  Environment defaults{{"OMPI_MCA_hwloc_base_binding_policy", "none"},
                       {"OMPI_MCA_orte_precondition_transports", transport_key(venue)}};
  // Waiting ranks then give up their CPU, rather than spin on it.
  const int ranks_here = venue.job.simulated ? venue.world.size : venue.node.workers;
  if (ranks_here > std::ssize(own_cpus())) defaults["OMPI_MCA_mpi_oversubscribe"] = "1";
  add_shared_memory(venue, defaults);
  add_network(venue, defaults);
  return defaults;
}

bool has_open_mpi_interfaces(const Environment& environment) {
  std::vector<std::string> settings;
  for (const auto& path : open_mpi_files(environment)) {
    const std::string text = check_file(path, R_OK) == 0 ? read_small_file(path).value_or("") : "";
    for (const std::string_view line : split(text, '\n')) settings.emplace_back(trim(split(line, '=').front()));
  }
  const auto is_set = [&](const std::string& name) {
    return environment.contains("OMPI_MCA_" + name) || std::count(settings.begin(), settings.end(), name) > 0;
  };
  return is_set("btl_tcp_if_include") || is_set("btl_tcp_if_exclude");
}

}  // namespace dlrun
