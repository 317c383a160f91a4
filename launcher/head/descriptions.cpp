#include "head/descriptions.hpp"

#include <array>

#include "audit/findings.hpp"
#include "audit/stamps.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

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

Json frame_as_json(const Frame& frame) {
  return {{"file", frame.file}, {"line", frame.line}, {"function", frame.function}};
}

Json as_json(const StackGroup& group) {
  return {{"ranks", group.ranks}, {"frames", list_of(group.stack, frame_as_json)}};
}

Json as_json(const StuckCollective& collective) {
  const auto call = [](const StuckCollective::Call& it) {
    return Json{
        {"name", it.name}, {"ranks", it.ranks}, {"size", text_or_null(it.size)}, {"place", text_or_null(it.place)}};
  };
  return {{"group", collective.group},
          {"sequence", collective.sequence},
          {"calls", list_of(collective.calls, call)},
          {"missing", collective.missing}};
}

Json as_json(const MissingFile& file) {
  return {{"path", file.path},
          {"renamed_by", file.renamed_by},
          {"renamed_to", text_or_null(file.new_path)},
          {"removed_by", file.removed_by}};
}

Json as_json(const GpuTrouble& trouble) {
  return {{"text", trouble.text},
          {"xid", trouble.xid == 0 ? Json() : Json(trouble.xid)},
          {"hardware", trouble.is_hardware_fault()}};
}

Json as_json(const Cause& cause, const Secrets& secrets) {
  constexpr std::array kKinds{"exit", "signal", "spawn", "hang", "node_lost", "gpu"};
  Json lines = Json::array();
  for (const auto& line : cause.lines) lines.push_back(secrets.hide_in(line));
  Json stacks = Json::array();
  for (const auto& group : cause.stacks) stacks.push_back(as_json(group));
  return {{"kind", kKinds.at(static_cast<std::size_t>(cause.kind))},
          {"rank", cause.rank ? Json(*cause.rank) : Json()},
          {"host", text_or_null(cause.host)},
          {"gpu", text_or_null(cause.gpu.value_or(""))},
          {"summary", secrets.hide_in(cause.summary)},
          {"signal", cause.signal == 0 ? Json() : Json(signal_name(cause.signal))},
          {"out_of_memory", cause.out_of_memory},
          {"lines", std::move(lines)},
          {"missing_file", cause.missing_file ? as_json(*cause.missing_file) : Json()},
          {"collective", cause.collective ? as_json(*cause.collective) : Json()},
          {"gpu_error", cause.gpu_trouble ? as_json(*cause.gpu_trouble) : Json()},
          {"victims", cause.victims},
          {"failed_alike", cause.alike},
          {"stacks", std::move(stacks)}};
}

}  // namespace

Json findings_as_json(const Findings& findings) {
  Json report{{"write_conflicts", list_of(findings.conflicts, conflict_as_json)}};
  if (findings.audited) {
    report["write_audit"] = {{"unlisted_conflicts", findings.surplus_conflicts},
                             {"forgotten", findings.forgotten},
                             {"per_rank", list_of(findings.clutter, clutter_as_json)}};
  }
  if (findings.patterns.empty()) return report;
  Json unmatched = Json::array();
  for (const auto& [pattern, has_matched] : findings.patterns) {
    if (!has_matched) unmatched.push_back(pattern);
  }
  report["writer_only"] = {{"unmatched_patterns", std::move(unmatched)},
                           {"diverted", list_of(findings.diversions, diversion_as_json)}};
  return report;
}

Json outcome_as_json(const Outcome& outcome, int exit_status, const Secrets& secrets) {
  const Error failure = outcome.failure.value_or(Error());
  return {{"status", exit_status == 0      ? "ok"
                     : outcome.was_stopped ? "stopped"
                                           : "failed"},
          {"exit_code", exit_status},
          {"cause", outcome.cause ? as_json(*outcome.cause, secrets) : Json()},
          {"message", text_or_null(secrets.hide_in(failure.message))},
          {"hint", text_or_null(secrets.hide_in(failure.hint))}};
}

Json result_as_json(const AttemptRecord& record, const Secrets& secrets) {
  const auto suspect = [](const SuspectCheckpoint& it) {
    const auto& [folder, reason] = it;
    return Json{{"path", folder}, {"reason", reason}};
  };
  Json result = outcome_as_json(record.outcome, record.outcome.exit_status(), secrets);
  result["hosts"] = record.hosts;
  result["last_checkpoint"] = text_or_null(record.last_checkpoint);
  result["suspect_checkpoints"] = list_of(record.suspect_checkpoints, suspect);
  return result;
}

Json straggler_as_json(const Straggler& straggler) {
  return {{"rank", straggler.rank},
          {"host", straggler.host},
          {"share_of_step", straggler.share_of_step},
          {"frames", list_of(straggler.frames, frame_as_json)},
          {"gpu_trouble", text_or_null(straggler.gpu_trouble)}};
}

}  // namespace dlrun
