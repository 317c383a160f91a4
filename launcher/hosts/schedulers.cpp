#include "hosts/schedulers.hpp"

#include <vector>
#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/host_entry.hpp"
#include "hosts/text_file.hpp"

namespace dlrun {
namespace {

Result<> add_line(std::string_view line, NodeFileFormat layout, const std::string& place, HostCollector& collector) {
  if (layout == NodeFileFormat::kLinePerSlot)
    return collector.add({.name = std::string(line), .origin = place, .tasks = 1});
  const auto words = split_words(line);
  if (words.size() < 2) return Error{format("expected a host and a count, found {}", quote(line))};
  const auto count = parse_slot_count(words[1]);
  if (!count) return count.error();
  return collector.add({.name = std::string(words[0]), .origin = place, .tasks = *count});
}

}  // namespace

Result<HostSet> read_node_file(std::string source, std::string_view variable, const std::string& path,
                               NodeFileFormat layout) {
  const auto text = read_text_file(path, "node file");
  if (!text) return scheduler_error(variable, text.error());

  HostCollector collector(&Host::tasks);
  std::size_t number = 0;
  for (const auto written : split(*text, '\n')) {
    ++number;
    const auto line = trim(written.substr(0, written.find('#')));
    if (line.empty()) continue;
    const std::string place = place_in_file(path, number);
    const auto added = add_line(line, layout, place, collector);
    if (!added) return scheduler_error(variable, located(place, added.error()));
  }
  if (collector.empty()) return scheduler_error(variable, {format("node file {} names no host", quote(path))});
  return std::move(collector).finish(std::move(source));
}

Error scheduler_error(std::string_view variable, Error error) {
  error.hint =
      format("this comes from {}; unset it if its job is over, or name the hosts with --hostfile or -H", variable);
  return error;
}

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

Result<std::optional<HostSet>> sge_hosts(const Environment& environment) {
  constexpr std::string_view kVariable = "PE_HOSTFILE";
  const auto path = lookup(environment, kVariable);
  if (!path) return std::optional<HostSet>();
  auto hosts = read_node_file("sge", kVariable, *path, NodeFileFormat::kHostAndCount);
  if (!hosts) return hosts.error();
  return std::optional(std::move(*hosts));
}

}  // namespace dlrun
