#include "sources/sge.hpp"

#include "sources/node_file.hpp"

namespace dlrun {

Result<std::optional<HostSet>> sge_hosts(const Environment& environment) {
  constexpr std::string_view kVariable = "PE_HOSTFILE";
  const auto path = lookup(environment, kVariable);
  if (!path) return std::optional<HostSet>();
  auto hosts = read_node_file("sge", kVariable, *path, NodeFileFormat::kHostAndCount);
  if (!hosts) return hosts.error();
  return std::optional(std::move(*hosts));
}

}  // namespace dlrun
