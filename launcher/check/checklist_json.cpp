#include <nlohmann/json.hpp>

#include "check/checklist.hpp"

namespace dlrun {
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
