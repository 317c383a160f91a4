#include "sources/lsf.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "sources/host_collector.hpp"
#include "sources/node_file.hpp"
#include "sources/text_file.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kCountedHosts = "LSB_MCPU_HOSTS";  // "a 4 b 4"
constexpr std::string_view kHostFile = "LSB_DJOB_HOSTFILE";
constexpr std::string_view kRepeatedHosts = "LSB_HOSTS";  // "a a b b"

Result<HostSet> parse_words(std::string_view variable, std::string_view value) {
  const auto words = split_words(value);
  if (words.empty()) return Error{"it names no host"};
  const bool counted = variable == kCountedHosts;
  if (counted && words.size() % 2 != 0)
    return Error{format("expected pairs of host and count, found {}", quote(value))};

  HostCollector collector(&Host::tasks);
  for (std::size_t index = 0; index < words.size(); index += counted ? 2 : 1) {
    const auto count = counted ? parse_slot_count(words[index + 1]) : 1;
    if (!count) return count.error();
    const auto added =
        collector.add({.name = std::string(words[index]), .origin = std::string(variable), .tasks = *count});
    if (!added) return added.error();
  }
  return std::move(collector).finish("lsf");
}

Result<HostSet> read_variable(std::string_view variable, const std::string& value) {
  if (variable == kHostFile) return read_node_file("lsf", variable, value, NodeFileFormat::kLinePerSlot);
  auto hosts = parse_words(variable, value);
  if (!hosts) return scheduler_error(variable, located(variable, hosts.error()));
  return hosts;
}

// Under IBM's Cluster System Management, the home of jsrun, the job script runs on a shared launch node. LSF lists that
// node first, with one slot, though it is not for computing.
void drop_launch_node(const Environment& environment, std::vector<Host>& hosts) {
  if (lookup(environment, "CSM_ALLOCATION_ID") && hosts.size() > 1 && hosts.front().tasks == 1) {
    hosts.erase(hosts.begin());
  }
}

}  // namespace

Result<std::optional<HostSet>> lsf_hosts(const Environment& environment) {
  for (const auto variable : {kCountedHosts, kHostFile, kRepeatedHosts}) {
    const auto value = lookup(environment, variable);
    if (!value) continue;
    auto hosts = read_variable(variable, *value);
    if (!hosts) return hosts.error();
    drop_launch_node(environment, hosts->hosts);
    return std::optional(std::move(*hosts));
  }
  return std::optional<HostSet>();
}

}  // namespace dlrun
