#include "features/mpi/settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// Killed ranks would leave their segments in /dev/shm, and pretend nodes would open each other's. ScratchSpace removes
// the folder.
void add_shared_memory(const NodeContext& context, Environment& defaults) {
  std::string folder = format("/dev/shm/{}-shm", name_of(context.scratch));
  if (mkdir(folder.c_str(), S_IRWXU) != 0) folder = context.scratch;
  for (const char* component : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"})
    defaults[format("OMPI_MCA_{}_backing_directory", component)] = folder;
}

// Left alone, they try every interface, Docker's too, or go by a host name that stands for 127.0.1.1.
void add_network(const NodeContext& context, Environment& defaults) {
  const std::string& interface = context.node.interface;
  if (context.world.hosts.size() == 1 || interface.empty()) return;
  defaults["MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE"] = interface;
  defaults["FI_TCP_IFACE"] = interface;
}

// Omni-Path's libraries need a key that all ranks share. It tells jobs apart, and is no secret.
std::string transport_key(const NodeContext& context) {
  const std::size_t hash = std::hash<std::string>()(world_name(context));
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

std::vector<std::string> ucx_files(const Environment& environment) {
  std::vector<std::string> paths = {"/etc/ucx/ucx.conf"};
  for (const char* name : {"HOME", "UCX_CONFIG_DIR", "PWD"}) {
    if (const auto folder = lookup(environment, name)) paths.push_back(*folder + "/ucx.conf");
  }
  const auto tool = find_executable("ucx_info", environment);
  if (const auto real = tool ? real_path(*tool) : std::nullopt)
    paths.push_back(parent_of(parent_of(*real)) + "/etc/ucx.conf");
  return paths;
}

std::set<std::string> names_set_in(const std::vector<std::string>& paths) {
  std::set<std::string> names;
  for (const auto& path : paths) {
    const std::string text = check_file(path, R_OK) == 0 ? read_small_file(path).value_or("") : "";
    for (const std::string_view line : split(text, '\n')) names.emplace(trim(split(line, '=').front()));
  }
  return names;
}

// Given both a list to use and one to avoid, Open MPI would use none.
bool has_open_mpi_interfaces(const Environment& environment) {
  const auto settings = names_set_in(open_mpi_files(environment));
  const auto is_set = [&](const std::string& name) {
    return environment.contains("OMPI_MCA_" + name) || settings.contains(name);
  };
  return is_set("btl_tcp_if_include") || is_set("btl_tcp_if_exclude");
}

}  // namespace

std::string world_name(const NodeContext& context) {
  return format("dlrun-{}-{}", context.job.id, context.world.attempt);
}

Environment prepare_mpi_defaults(const NodeContext& context) {
  Environment defaults{{"OMPI_MCA_hwloc_base_binding_policy", "none"},
                       {"OMPI_MCA_orte_precondition_transports", transport_key(context)}};
  // Waiting ranks then give up their CPU, rather than spin on it.
  const int ranks_here = context.job.simulated ? context.world.size : context.node.workers;
  if (ranks_here > std::ssize(own_cpus())) defaults["OMPI_MCA_mpi_oversubscribe"] = "1";
  add_shared_memory(context, defaults);
  add_network(context, defaults);
  return defaults;
}

Environment choose_mpi_interfaces(const Environment& environment, const std::string& interface) {
  Environment defaults;
  if (!has_open_mpi_interfaces(environment)) defaults["OMPI_MCA_btl_tcp_if_include"] = interface;
  // UCX knows no aliases. It has one list for all transports, which would keep the ranks off InfiniBand.
  if (interface.find(':') == std::string::npos && list_directory("/sys/class/infiniband").empty() &&
      !names_set_in(ucx_files(environment)).contains("UCX_NET_DEVICES"))
    defaults["UCX_NET_DEVICES"] = interface;
  return defaults;
}

}  // namespace dlrun
