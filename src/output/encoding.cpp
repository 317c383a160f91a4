#include <algorithm>
#include <array>
#include <cmath>

#include "base/format.hpp"
#include "base/hex.hpp"
#include "base/text.hpp"
#include "output/digest.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

// The length of the UTF-8 character that starts `text`, or 0.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (byte & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> kLowest = {0, 0, 0x80, 0x800, 0x10000};
  return code >= kLowest.at(length) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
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

std::string pad_line(std::string line) {
  constexpr std::size_t kSector = 512;
  line.resize(line.size() / kSector * kSector + kSector - 1, ' ');
  return line + '\n';
}

}  // namespace

std::string json_string(std::string_view text) {
  std::string encoded = "\"";
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const unsigned lead = static_cast<unsigned char>(text[0]);
    if (length == 0 || lead < 0x20) {
      encoded += format("\\u{:04x}", length == 0 ? 0xfffdU : lead);
    } else {
      if (lead == '"' || lead == '\\') encoded += '\\';
      encoded += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return encoded + '"';
}

std::string json_metrics(const std::vector<Metric>& metrics) {
  std::vector<std::string> members;
  members.reserve(metrics.size());
  for (const auto& metric : metrics) members.push_back(json_string(metric.name) + ':' + json_number(metric.value));
  return '{' + join(members, ",") + '}';
}

std::string encode_manifest(const Manifest& manifest) {
  const Summary& summary = manifest.summary;
  std::string text =
      format(R"({{"version":{},"step":{},"sequence":{},"time":{},"job":{},"attempt":{},"world_size":{},)"
             R"("part":{{"node_rank":{},"count":{}}},"metrics":{},"files":[)",
             kManifestVersion, summary.step, summary.sequence, summary.time, json_string(summary.job), summary.attempt,
             summary.world_size, summary.part.node_rank, summary.part.count, json_metrics(summary.metrics));
  for (const auto& file : manifest.files) text += (&file == manifest.files.data() ? "\n" : ",\n") + json_file(file);
  return text + "]}\n";
}

std::string encode_claim(const ClaimRecord& claim) {
  return pad_line(format(R"({{"version":1,"job":{},"host":{},"agent":{},"boot":{},"device":{},"token":{},"beat":{}}})",
                         json_string(claim.owner.job), json_string(claim.owner.host), claim.owner.agent,
                         json_string(claim.boot), claim.device, json_string(claim.token), claim.beat));
}

std::string encode_slurm_run(const SlurmRun& run) {
  return pad_line(format(R"({{"version":1,"job":{},"restart_count":{},"command":{}}})", json_string(run.job),
                         run.restart_count, json_string(run.command)));
}

std::string encode_memo_header(const MemoHeader& header) {
  return format(R"({{"version":1,"key":{},"format":{},"size":{},"blake2b":{}}})", json_string(header.key),
                json_string(header.format), header.size, json_string(header.hash)) +
         '\n';
}

}  // namespace dlrun
