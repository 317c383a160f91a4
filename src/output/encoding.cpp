#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto character = first_character(text);
    if (!character) return false;
    text.remove_prefix(character->length);
  }
  return true;
}

std::string json_number(double value) {
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
  return format("{}", value);
}

std::string json_file(const FileEntry& file) {
  const bool is_text = is_utf8(file.path);
  return format(R"({{"{}":{},"size":{}{}}})", is_text ? "path" : "path_hex",
                json_string(is_text ? file.path : to_hex(file.path)), file.size,
                file.hash.empty() ? "" : R"(,"blake2b":)" + json_string(file.hash));
}

// The members that are not at their defaults, each with a comma after it.
std::string json_members(const Assessment& assessment) {
  std::string text;
  if (!assessment.run.empty()) text += format(R"("run":{},)", json_string(assessment.run));
  if (!assessment.flaw.empty()) {
    text += format(R"("suspect":{{"reason":{},"repeats":{}}},)", json_string(assessment.flaw), assessment.repeats);
  }
  if (const auto& [name, bytes] = assessment.fallback; !name.empty()) {
    text += format(R"("fallback":{{"name":{},"size":{}}},)", json_string(name), bytes);
  }
  return text;
}

std::string pad_line(std::string line) {
  constexpr std::size_t kSector = 512;
  line.resize(line.size() / kSector * kSector + kSector - 1, ' ');
  return line + '\n';
}

}  // namespace

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_metrics(const std::vector<Metric>& metrics) {
  std::vector<std::string> members;
  members.reserve(metrics.size());
  for (const auto& metric : metrics) members.push_back(json_string(metric.name) + ':' + json_number(metric.value));
  return '{' + join(members, ",") + '}';
}

std::string encode_manifest(const Manifest& manifest) {
  const Summary& summary = manifest.summary;
  std::string text = format(R"({{"version":{},"step":{},"sequence":{},"time":{},"job":{},"attempt":{},"world_size":{},)"
                            R"("part":{{"node_rank":{},"count":{}}},"metrics":{},{}"files":[)",
                            kManifestVersion, summary.step, summary.sequence, summary.time, json_string(summary.job),
                            summary.attempt, summary.world_size, summary.part.node_rank, summary.part.count,
                            json_metrics(summary.metrics), json_members(summary.assessment));
  for (const auto& file : manifest.files) text += (&file == manifest.files.data() ? "\n" : ",\n") + json_file(file);
  return text + "]}\n";
}

std::string encode_lease(const LeaseRecord& lease) {
  return pad_line(format(R"({{"version":1,"job":{},"host":{},"agent":{},"boot":{},"device":{},"token":{},"beat":{}}})",
                         json_string(lease.owner.job), json_string(lease.owner.host), lease.owner.agent,
                         json_string(lease.boot), lease.device, json_string(lease.token), lease.beat));
}

std::string encode_slurm_run(const SlurmRun& run) {
  return pad_line(format(R"({{"version":1,"job":{},"restart_count":{},"command":{}}})", json_string(run.job),
                         run.restart_count, json_string(run.command)));
}

std::string encode_owner_note(const OwnerNote& note) {
  std::vector<std::string> names = note.adopted;
  for (auto& name : names) name = json_string(name);
  return format(R"({{"version":1,"directory":{},"inode":{},"adopted":[{}]}})", json_string(note.directory), note.inode,
                join(names, ",")) +
         '\n';
}

std::string encode_memo_header(const MemoHeader& header) {
  return format(R"({{"version":1,"key":{},"format":{},"size":{},"blake2b":{}}})", json_string(header.key),
                json_string(header.format), header.size, json_string(header.hash)) +
         '\n';
}

}  // namespace dlrun
