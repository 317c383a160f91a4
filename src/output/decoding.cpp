#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/soundness.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::json;

Json parse(std::string_view text) { return Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false); }

const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

bool read(const Json& object, const char* key, std::string& value) {
  const Json* found = member(object, key);
  if (found == nullptr || !found->is_string()) return false;
  value = found->get_ref<const std::string&>();
  return true;
}

// A whole number that is not negative.
template <typename Integer>
bool read(const Json& object, const char* key, Integer& value) {
  const Json* found = member(object, key);
  if (found == nullptr || !found->is_number_unsigned()) return false;
  const auto number = found->get<std::uint64_t>();
  if (number > static_cast<std::uint64_t>(std::numeric_limits<Integer>::max())) return false;
  value = static_cast<Integer>(number);
  return true;
}

bool is_version_one(const Json& object) {
  int version = 0;
  return read(object, "version", version) && version == 1;
}

bool stays_inside(std::string_view path) {
  for (const auto part : split(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return path.find('\0') == std::string_view::npos;
}

std::optional<FileEntry> read_entry(const Json& object) {
  FileEntry file;
  if (std::string hex; !read(object, "path", file.path) && read(object, "path_hex", hex)) {
    file.path = from_hex(hex).value_or("");
  }
  if (!stays_inside(file.path) || !read(object, "size", file.size)) return std::nullopt;
  constexpr std::size_t kHashDigits = 64;
  if (member(object, "blake2b") != nullptr &&
      !(read(object, "blake2b", file.hash) && file.hash.size() == kHashDigits && from_hex(file.hash))) {
    return std::nullopt;
  }
  file.hash = to_lower(file.hash);
  return file;
}

bool read_metrics(const Json& object, std::vector<Metric>& metrics) {
  using Limits = std::numeric_limits<double>;
  if (!object.is_object()) return false;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    const std::string word = value.is_string() ? value.get_ref<const std::string&>() : "";
    if (value.is_number()) {
      metrics.push_back({name, value.get<double>()});
    } else if (word == "nan") {
      metrics.push_back({name, Limits::quiet_NaN()});
    } else if (word == "inf" || word == "-inf") {
      metrics.push_back({name, word == "inf" ? Limits::infinity() : -Limits::infinity()});
    } else {
      return false;
    }
  }
  return true;
}

void read_assessment(const Json& object, Assessment& assessment) {
  read(object, "run", assessment.run);
  if (const Json* suspect = member(object, "suspect"); suspect && read(*suspect, "reason", assessment.flaw)) {
    read(*suspect, "repeats", assessment.repeats);
  }
  if (const Json* fallback = member(object, "fallback");
      fallback && read(*fallback, "name", assessment.fallback.name)) {
    read(*fallback, "size", assessment.fallback.bytes);
  }
}

// Returns the key that is missing or wrong, or null.
const char* read_manifest(const Json& object, Manifest& manifest) {
  Summary& summary = manifest.summary;
  if (!read(object, "step", summary.step)) return "step";
  if (!read(object, "sequence", summary.sequence)) return "sequence";
  if (summary.sequence == std::numeric_limits<std::int64_t>::max()) return "sequence";  // It would have no successor.

  // These only inform, so they are no reason to give up a checkpoint.
  read(object, "time", summary.time);
  read(object, "job", summary.job);
  read(object, "attempt", summary.attempt);
  read(object, "world_size", summary.world_size);
  read_assessment(object, summary.assessment);

  if (const Json* part = member(object, "part")) {
    if (!read(*part, "node_rank", summary.part.node_rank) || !read(*part, "count", summary.part.count)) return "part";
    if (summary.part.count == 0) return "part";
  }
  const Json* metrics = member(object, "metrics");
  if (metrics != nullptr && !read_metrics(*metrics, summary.metrics)) return "metrics";

  const Json* files = member(object, "files");
  if (files == nullptr || !files->is_array()) return "files";
  std::int64_t total = 0;
  for (const Json& item : *files) {
    auto file = read_entry(item);
    if (!file || __builtin_add_overflow(total, file->size, &total)) return "files";
    manifest.files.push_back(std::move(*file));
  }
  summary.totals = totals_of(manifest.files);
  return nullptr;
}

}  // namespace

ManifestReading decode_manifest(std::string_view text) {
  const Json object = parse(text);
  if (!object.is_object()) return {.problem = format("{} is cut short or garbled", kManifestName)};
  std::int64_t version = 0;
  if (read(object, "version", version) && version > kManifestVersion) {
    return {.too_new = true,
            .problem = format("{} has format version {}, and this dlrun reads up to version {}", kManifestName, version,
                              kManifestVersion)};
  }
  Manifest manifest;
  const char* wrong = version == 0 ? "version" : read_manifest(object, manifest);
  if (wrong != nullptr) return {.problem = format("{} has no valid \"{}\"", kManifestName, wrong)};
  return {.manifest = std::move(manifest)};
}

std::optional<LeaseRecord> decode_lease(std::string_view text) {
  const Json object = parse(text);
  LeaseRecord lease;
  if (!read(object, "job", lease.owner.job) || !read(object, "host", lease.owner.host)) return std::nullopt;
  read(object, "agent", lease.owner.agent);
  read(object, "token", lease.token);
  read(object, "beat", lease.beat);
  read(object, "device", lease.device);
  if (is_version_one(object)) read(object, "boot", lease.boot);  // Another version may lock in another way.
  return lease;
}

std::optional<SlurmRun> decode_slurm_run(std::string_view text) {
  const Json object = parse(text);
  SlurmRun run;
  if (!is_version_one(object) || !read(object, "job", run.job) || !read(object, "restart_count", run.restart_count) ||
      !read(object, "command", run.command)) {
    return std::nullopt;
  }
  return run;
}

std::optional<OwnerNote> decode_owner_note(std::string_view text) {
  const Json object = parse(text);
  OwnerNote note;
  const Json* adopted = member(object, "adopted");
  if (!read(object, "directory", note.directory) || !read(object, "inode", note.inode) || adopted == nullptr) {
    return std::nullopt;
  }
  for (const Json& name : *adopted) {
    if (name.is_string()) note.adopted.push_back(name.get<std::string>());
  }
  return note;
}

std::optional<MemoHeader> decode_memo_header(std::string_view text) {
  const Json object = parse(text);
  MemoHeader header;
  if (!is_version_one(object) || !read(object, "key", header.key) || !read(object, "format", header.format) ||
      !read(object, "size", header.size)) {
    return std::nullopt;
  }
  read(object, "blake2b", header.hash);
  return header;
}

}  // namespace dlrun
