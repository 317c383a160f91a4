#include "head/written_files.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "plan/placement.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostLines = 8;

std::string list_files(const CopySurveyed& survey) {
  const std::int64_t more = survey.count - std::ssize(survey.written);
  return printable(join(survey.written, ", ")) + (more > 0 ? format(" and {} more", more) : "");
}

}  // namespace

void WrittenFiles::on_report(const ReportEnvelope& envelope) {
  if (const auto* survey = std::get_if<CopySurveyed>(&envelope.message)) {
    nodes_[envelope.agent].survey = *survey;
    nodes_[envelope.agent].may_have_more = false;
  }
  if (const auto* ready = std::get_if<Ready>(&envelope.message); ready != nullptr && !ready->copy.path.empty()) {
    nodes_[envelope.agent].survey.copy = ready->copy.path;
    nodes_[envelope.agent].copy = ready->copy;
  }
}

bool WrittenFiles::are_apart() const {
  const auto differs = [&](const auto& it) { return it.second.copy.store_id != nodes_.begin()->second.copy.store_id; };
  return std::ranges::any_of(nodes_, differs);
}

std::vector<std::string> WrittenFiles::on_launch(const Plan& plan, const std::vector<Host>& hosts,
                                                 bool outlives_nodes) {
  for (const NodePlan& node : plan.nodes) {
    if (const auto known = nodes_.find(node.agent); known != nodes_.end()) known->second.may_have_more = true;
  }
  const int agent = plan.nodes.front().agent;
  if (std::exchange(first_, agent) || !nodes_.contains(agent) || !are_apart()) return {};
  const std::string name = host_label(hosts.at(agent), agent);
  const NodeCopy& own = nodes_.at(agent).copy;
  std::vector<std::string> warnings;
  const auto& [former, node] =
      *std::ranges::max_element(nodes_, {}, [](const auto& it) { return it.second.copy.had_rank_0; });
  if (node.copy.had_rank_0 > own.had_rank_0 && node.copy.store_id != own.store_id) {
    warnings.push_back(
        format("rank 0 is on {0}, but was on {1} at the last launch; of its files there, only PyTorch's newest "
               "checkpoints follow it",
               name, host_label(hosts.at(former), former)));
  }
  if (outlives_nodes)
    warnings.push_back(format(
        "the nodes share no home, so files on {} are lost with it; only PyTorch's newest checkpoints get a second copy",
        name));
  return warnings;
}

std::vector<std::string> WrittenFiles::describe(const std::vector<Host>& hosts) const {
  struct Group {
    std::string copy;
    std::string files;  // Empty if they are not known.
    std::vector<std::string> hosts;
  };
  std::vector<Group> groups;
  for (const auto& [agent, node] : nodes_) {
    if (node.survey.count == 0 && !node.may_have_more) continue;
    const Group own{node.survey.copy, node.may_have_more ? "" : list_files(node.survey)};
    auto group =
        std::ranges::find_if(groups, [&](const Group& it) { return it.copy == own.copy && it.files == own.files; });
    if (group == groups.end()) group = groups.insert(group, own);
    const std::string name = host_label(hosts.at(agent), agent) + (agent == first_ && are_apart() ? " (rank 0)" : "");
    if (std::ranges::count(group->hosts, name) == 0) group->hosts.push_back(name);
  }
  std::vector<std::string> lines;
  std::int64_t others = 0;
  for (const auto& [copy, files, names] : groups) {
    if (lines.size() == kMostLines) {
      others += std::ssize(names);
    } else if (files.empty()) {
      lines.push_back(format("anything written on {} stays there, in {}", join_briefly(names), printable(copy)));
    } else {
      lines.push_back(format("written files stay on {}, in {}: {}", join_briefly(names), printable(copy), files));
    }
  }
  if (others > 0) lines.push_back(format("written files also stay on {}", count_of(others, "other node")));
  return lines;
}

}  // namespace dlrun
