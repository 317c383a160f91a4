#include "check/checklist.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kWidestNodeList = 24;

std::string nodes_of(const Checklist::Finding& finding, const std::vector<CheckedNode>& nodes) {
  std::vector<std::string> names;
  names.reserve(finding.agents.size());
  for (const int agent : finding.agents) names.push_back(nodes.at(agent).name);
  return printable(join(names, ","));  // As --exclude takes them.
}

}  // namespace

void Checklist::add(const Complaint& complaint, std::optional<int> agent) {
  const Level level = complaint.is_fatal ? Level::kFailed : Level::kWarning;
  auto& agents = agents_[{complaint.subject, level, complaint.error.message, complaint.error.hint}];
  if (agent) agents.insert(*agent);
}

void Checklist::conclude(Subject subject, Level level, std::string text) {
  const auto first = agents_.lower_bound({subject, Level::kFailed, "", ""});
  if (first == agents_.end() || std::get<Subject>(first->first) != subject)
    agents_[{subject, level, std::move(text), ""}];
}

bool Checklist::has_failed(Subject subject, int agent) const {
  const auto first = agents_.lower_bound({subject, Level::kFailed, "", ""});
  const auto end = agents_.lower_bound({subject, Level::kWarning, "", ""});
  return std::any_of(first, end, [agent](const auto& entry) { return entry.second.contains(agent); });
}

std::int64_t Checklist::count(Level level) const {
  return std::count_if(agents_.begin(), agents_.end(),
                       [&](auto& entry) { return std::get<Level>(entry.first) == level; });
}

std::vector<Checklist::Finding> Checklist::findings() const {
  std::vector<Finding> all;
  for (const auto& [key, agents] : agents_) {
    const auto& [subject, level, text, advice] = key;
    all.push_back({subject, level, text, advice, {agents.begin(), agents.end()}});
  }
  std::stable_sort(all.begin(), all.end(), [](const Finding& left, const Finding& right) {
    return std::tie(left.subject, left.level, left.agents) < std::tie(right.subject, right.level, right.agents);
  });
  return all;
}

std::string name_of(Subject subject) {
  constexpr std::array kNames{"reach",  "network", "gpus",    "busy-gpus", "driver", "nccl",  "python",    "program",
                              "output", "shm",     "memlock", "nofile",    "clock",  "ranks", "all-reduce"};
  return kNames.at(static_cast<std::size_t>(subject));
}

std::string name_of(Checklist::Level level) {
  return std::array{"failed", "warning", "ok", "skipped"}.at(static_cast<std::size_t>(level));
}

std::string checklist_as_table(const Checklist& checklist, const std::vector<CheckedNode>& nodes) {
  const auto findings = checklist.findings();
  std::size_t width = std::string_view("NODES").size();
  for (const auto& finding : findings) {
    const std::size_t size = nodes_of(finding, nodes).size();
    width = std::max(width, size <= kWidestNodeList ? size : count_of(std::ssize(finding.agents), "node").size());
  }
  std::string table;
  const auto add_row = [&](std::string_view check, std::string_view result, std::string_view where,
                           std::string_view text) {
    table += format("{:10}  {:7}  {:{}}  {}\n", check, result, where, width, text);
  };
  add_row("CHECK", "RESULT", "NODES", "FINDING");
  for (const auto& finding : findings) {
    const std::string names = nodes_of(finding, nodes);
    const bool fits = names.size() <= kWidestNodeList;
    const auto lines = split(finding.text, '\n');
    add_row(name_of(finding.subject), finding.level == Checklist::Level::kFailed ? "FAILED" : name_of(finding.level),
            names.empty() ? "-"
            : fits        ? names
                          : count_of(std::ssize(finding.agents), "node"),
            printable(lines.front()));
    for (auto line = lines.begin() + 1; line != lines.end(); ++line) add_row("", "", "", printable(*line));
    if (!fits) add_row("", "", "", "nodes: " + names);
    if (!finding.advice.empty()) add_row("", "", "", "advice: " + printable(finding.advice));
  }
  return table;
}

namespace {

using Json = nlohmann::json;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(std::int64_t number) { return number < 0 ? Json() : Json(number); }

Json as_json(const CheckedNode& node) {
  Json json = Json::object();
  json["host"] = node.name;
  json["reached"] = !node.is_gone;
  json["gpus"] = node.machine ? Json(node.machine->gpu_ids()) : Json();
  json["driver"] = or_null(node.versions.driver);
  json["nccl"] = or_null(node.versions.nccl);
  json["python"] = or_null(node.versions.python);
  json["torch"] = or_null(node.versions.torch);
  json["output_free_bytes"] = or_null(node.files.output_bytes);
  json["shm_free_bytes"] = or_null(node.files.shared_memory_bytes);
  json["memlock_bytes"] = or_null(node.files.lockable_bytes);
  json["nofile"] = or_null(node.files.descriptors);
  json["clock_skew_ms"] = node.skew ? Json(*node.skew) : Json();
  return json;
}

}  // namespace

std::string checklist_as_json(const Checklist& checklist, const std::vector<CheckedNode>& nodes) {
  Json json = Json::object();
  json["ok"] = checklist.count(Checklist::Level::kFailed) == 0;
  for (const auto& node : nodes) json["nodes"].push_back(as_json(node));
  for (const auto& finding : checklist.findings()) {
    Json& entry = json["findings"].emplace_back();
    entry["check"] = name_of(finding.subject);
    entry["result"] = name_of(finding.level);
    entry["text"] = finding.text;
    entry["advice"] = or_null(finding.advice);
    entry["hosts"] = Json::array();
    for (const int agent : finding.agents) entry["hosts"].push_back(nodes.at(agent).name);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace dlrun
