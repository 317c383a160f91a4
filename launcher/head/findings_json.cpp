#include "head/findings_json.hpp"

#include <nlohmann/json.hpp>

#include "audit/findings.hpp"
#include "audit/stamps.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::ordered_json;

template <typename Items, typename Convert>
Json list_of(const Items& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json conflict_as_json(const Conflict& conflict) {
  Json operations = Json::object();
  for (const auto& [change, name, words] : kChangeNames) {
    if (conflict.changes.contains(change)) operations[name] = conflict.changes.at(change);
  }
  return {{"path", conflict.path},
          {"ranks", ranks_in(conflict.changes)},
          {"hosts", conflict.hosts},
          {"operations", std::move(operations)},
          {"node_leaders_only", conflict.among_node_leaders},
          {"attempt", conflict.attempt}};
}

Json clutter_as_json(const Clutter& clutter) {
  const auto made = [](const auto& it) { return Json{{"rank", it.first}, {"path", it.second}}; };
  return {{"kind", clutter.glob == kEventFileGlob ? "event_file" : "time_stamped_folder"},
          {"pattern", clutter.glob},
          {"made", list_of(clutter.first_by_rank, made)}};
}

Json diversion_as_json(const Diversion& diversion) {
  const auto group = [](const FileGroup& it) {
    return Json{{"path", it.path}, {"ranks", it.ranks}, {"files", it.files}, {"bytes", it.bytes}};
  };
  const auto file = [](const PrivateFile& it) {
    return Json{{"path", it.path}, {"rank", it.rank}, {"bytes", it.bytes}};
  };
  return {{"attempt", diversion.attempt},
          {"folder", diversion.folder},
          {"ranks", diversion.ranks},
          {"files", diversion.files},
          {"bytes", diversion.bytes},
          {"paths", list_of(diversion.groups, group)},
          {"only_by_non_writers", list_of(diversion.unique_files, file)},
          {"complete", diversion.is_complete}};
}

}  // namespace

void add_findings(Json& report, const Findings& findings) {
  report["write_conflicts"] = list_of(findings.conflicts, conflict_as_json);
  if (findings.audited) {
    report["write_audit"] = {{"unlisted_conflicts", findings.surplus_conflicts},
                             {"forgotten", findings.forgotten},
                             {"per_rank", list_of(findings.clutter, clutter_as_json)}};
  }
  if (findings.patterns.empty()) return;
  Json unmatched = Json::array();
  for (const auto& [pattern, has_matched] : findings.patterns) {
    if (!has_matched) unmatched.push_back(pattern);
  }
  report["writer_only"] = {{"unmatched_patterns", std::move(unmatched)},
                           {"diverted", list_of(findings.diversions, diversion_as_json)}};
}

}  // namespace dlrun
