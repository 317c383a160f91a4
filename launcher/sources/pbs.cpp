#include "sources/pbs.hpp"

#include "sources/node_file.hpp"

namespace dlrun {

Result<std::optional<HostSet>> pbs_hosts(const Environment& environment) {
  for (const char* variable : {"PBS_NODEFILE", "COBALT_NODEFILE"}) {
    const auto path = lookup(environment, variable);
    if (!path) continue;
    auto hosts = read_node_file("pbs", variable, *path, NodeFileFormat::kLinePerSlot);
    if (!hosts) return hosts.error();
    return std::optional(std::move(*hosts));
  }
  return std::optional<HostSet>();
}

}  // namespace dlrun
