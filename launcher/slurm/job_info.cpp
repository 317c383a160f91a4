#include "slurm/job_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_list.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "slurm/queue.hpp"

namespace dlrun {
namespace {

// A healthy controller answers in milliseconds; libslurm would retry a dead one for many seconds.
constexpr Milliseconds kTimeLimit = 3 * kSecond;

bool names_gpus(std::string_view resource) { return resource.substr(0, resource.find_first_of(":=(")) == "gpu"; }

// "gpu:a100:2(IDX:0,2),gpu:t4:1(IDX:3),nic:1(IDX:0)" has 3. GPUs without device files read "gpu(CNT:2)".
std::optional<int> count_gpus(std::string_view granted) {
  int total = 0;
  for (std::string_view item : split(granted, ')')) {
    if (item.starts_with(',')) item.remove_prefix(1);
    if (!names_gpus(item)) continue;
    if (item.find("(CNT:") == std::string_view::npos) item = item.substr(0, item.find('('));
    const auto count = parse_in_range(split(item, ':').back(), 0, kMaxWorkersPerNode - total);
    if (!count) return std::nullopt;
    total += *count;
  }
  return total;
}

// "gres:gpu:4,gres:nic:1", and in later releases "gres/gpu:4,gres/nic:1", gives "nic:1".
std::string without_gpus(std::string_view requested) {
  constexpr std::size_t kPrefixLength = 5;
  std::vector<std::string> others;
  for (std::string_view item : split(requested, ',')) {
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.remove_prefix(kPrefixLength);
    if (item.empty() || names_gpus(item)) continue;
    std::string resource(item);
    std::replace(resource.begin(), resource.end(), '=', ':');
    others.push_back(std::move(resource));
  }
  return join(others, ",");
}

// The value of the first word that is `key`=VALUE. The job's name is free text, and follows these on its line.
std::string_view field_of(std::string_view line, std::string_view key) {
  for (const std::string_view word : split_words(line.substr(0, line.find(" JobName=")))) {
    if (word.starts_with(key) && word.substr(key.size()).starts_with('=')) return word.substr(key.size() + 1);
  }
  return {};
}

Result<std::string> ask_scontrol(const std::string& job, const Environment& environment, Milliseconds deadline) {
  auto command = slurm_tool({"scontrol", "--all", "--details", "show", "job", job}, environment);
  if (!command) return command.error();
  command->environment["SLURM_TIME_FORMAT"] = "%s";
  const auto text = capture_output(*command, deadline - monotonic_now());
  if (!text) return text.error();
  // Only the leader's number brings all the components of a heterogeneous job.
  const std::string leader(field_of(*text, "HetJobId"));
  if (!leader.empty() && leader != job) return ask_scontrol(leader, environment, deadline);
  return job_info_from_scontrol(*text, job);
}

Result<JobInfo> ask_controller(const Environment& environment, const std::string& program_path) {
  const auto job = lookup(environment, "SLURM_JOB_ID");
  if (!job) return Error{"SLURM_JOB_ID is not set"};
  const Milliseconds deadline = monotonic_now() + kTimeLimit;
  Result<std::string> output = Error{};
  if (check_file(program_path, X_OK) == 0)
    output = capture_output({program_path, {program_path, *job}, environment}, kTimeLimit);
  if (!output && monotonic_now() < deadline) output = ask_scontrol(*job, environment, deadline);
  if (!output) return output.error();
  return parse_job_info(*output);
}

}  // namespace

Result<JobInfo> parse_job_info(std::string_view text) {
  JobInfo nodes;
  for (const std::string_view line : split(text, '\n')) {
    if (line.empty()) continue;
    const Error unreadable{format("Slurm describes a node as {}, which this dlrun cannot read", quote(line))};
    const auto fields = split(line, '\t');
    if (fields.size() != 5) return unreadable;
    const auto component = parse_in_range(fields[1], 0, kMaxHosts);
    const auto end_time = parse_natural(fields[2]);
    const auto gpu_count = count_gpus(fields[3]);
    if (!component || !end_time || !gpu_count) return unreadable;
    const NodeInfo node{*component, *end_time, *gpu_count, without_gpus(fields[4])};
    const auto [entry, is_new] = nodes.emplace(fields[0], node);
    if (!is_new && node.component < entry->second.component) entry->second = node;
  }
  if (nodes.empty()) return Error{"Slurm listed no node"};
  return nodes;
}

std::string job_info_from_scontrol(std::string_view text, std::string_view job) {
  struct Component {
    std::string_view heading;
    std::string_view end_time;
    std::string_view requested;
    std::vector<std::string_view> grants;
    bool is_unlimited = false;
  };
  std::vector<Component> components(1);
  for (const std::string_view indented : split(text, '\n')) {
    const std::string_view line = trim(indented);
    Component& last = components.back();
    if (line.starts_with("RunTime=")) last.is_unlimited = field_of(line, "TimeLimit") == "UNLIMITED";
    if (line.starts_with("StartTime=")) last.end_time = field_of(line, "EndTime");
    if (line.starts_with("TresPerNode=")) last.requested = field_of(line, "TresPerNode");
    if (line.starts_with("Nodes=")) last.grants.push_back(line);
    if (indented.starts_with("JobId=")) components.push_back({line});
  }
  std::string lines;
  for (const Component& component : components) {
    // One task of an array has the array's own number, which brings its siblings too.
    if (field_of(component.heading, "JobId") != job && field_of(component.heading, "HetJobId") != job) continue;
    const auto offset = parse_natural(field_of(component.heading, "HetJobOffset")).value_or(0);
    const auto end_time = component.is_unlimited ? 0 : parse_natural(component.end_time).value_or(0);
    for (const std::string_view grant : component.grants) {
      const auto names = expand_host_list(field_of(grant, "Nodes"));
      if (!names) return "";
      for (const auto& name : *names)
        lines += format("{}\t{}\t{}\t{}\t{}\n", name, offset, end_time, field_of(grant, "GRES"), component.requested);
    }
  }
  return lines;
}

HostSet add_job_info(HostSet hosts, const Environment& environment, const std::string& program_path,
                     std::string& note) {
  const auto nodes = ask_controller(environment, program_path);
  if (!nodes) {
    note = format("going by Slurm's variables alone: {}", nodes.error().message);
    return hosts;
  }
  std::optional<std::int64_t> end_time;
  for (auto& host : hosts.hosts) {
    const auto found = nodes->find(host.name);
    if (found == nodes->end()) continue;
    const NodeInfo& node = found->second;
    host.component = node.component;
    host.other_gres = node.other_gres;
    // Not 0: a job without GPU GRES may still see GPUs, as shards or because Slurm does not manage them.
    if (node.gpu_count > 0) host.gpu_count = node.gpu_count;
    if (node.end_time > 0) end_time = std::min(end_time.value_or(node.end_time), node.end_time);
  }
  if (end_time) hosts.end_time = end_time;
  return hosts;
}

}  // namespace dlrun
