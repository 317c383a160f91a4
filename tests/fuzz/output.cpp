// The records in an output directory, and the names that clients give.

#include <cmath>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "output/formats.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

void expect_inside(std::string_view path) {
  const std::string parts = format("/{}/", path);
  DLRUN_EXPECT(parts.find("/../") == std::string::npos && parts.find("/./") == std::string::npos);
  DLRUN_EXPECT(parts.find("//") == std::string::npos && parts.find('\0') == std::string::npos);
}

bool run_manifest(std::string_view input) {
  const auto [manifest, too_new, problem] = decode_manifest(input);
  if (!manifest) return refused({problem});
  DLRUN_EXPECT(!too_new && problem.empty());
  const Summary& summary = manifest->summary;
  DLRUN_EXPECT(summary.step >= 0 && summary.sequence >= 0 && summary.sequence < INT64_MAX && summary.part.count > 0);
  for (const auto& file : manifest->files) {
    expect_inside(file.path);
    DLRUN_EXPECT(file.size >= 0);
  }
  const std::string text = encode_manifest(*manifest);
  const auto again = decode_manifest(text).manifest;
  DLRUN_EXPECT(again && encode_manifest(*again) == text);
  // A write that was cut off is never taken for a whole one.
  DLRUN_EXPECT(!decode_manifest(text.substr(0, input.size() % (text.size() - 1))).manifest);
  return true;
}

template <typename Record>
bool survives(std::string_view input, std::optional<Record> (*decode)(std::string_view),
              std::string (*encode)(const Record&)) {
  const auto record = decode(input);
  if (!record) return false;
  const std::string line = encode(*record);
  const auto again = decode(line);
  DLRUN_EXPECT(line.find('\n') == line.size() - 1 && again && encode(*again) == line);
  return true;
}

bool run_records(std::string_view input) {
  // Any bytes make a JSON string, and text comes back unchanged.
  const auto run = decode_slurm_run(encode_slurm_run({.job = std::string(input)}));
  DLRUN_EXPECT(run && (run->job == input || printable(input) != input));
  const bool is_lease = survives(input, decode_lease, encode_lease);
  const bool is_run = survives(input, decode_slurm_run, encode_slurm_run);
  const bool is_owner = survives(input, decode_owner_note, encode_owner_note);
  return survives(input, decode_memo_header, encode_memo_header) || is_lease || is_run || is_owner;
}

bool run_output_name(std::string_view input) {
  if (const auto step = checkpoint_step(input)) DLRUN_EXPECT(checkpoint_step(checkpoint_name(*step, 1)) == step);
  const auto name = normalise_name("/runs/a", input);
  if (!name) return refused(name.error());
  expect_inside(*name);
  DLRUN_EXPECT(name->size() <= input.size() && split(*name, '/')[0] != kOwnFolder);
  for (const auto& spelling : {*name, "/runs/a/" + *name}) {
    const auto again = normalise_name("/runs/a", spelling);
    DLRUN_EXPECT(again && *again == *name);
  }
  // Whatever can be published can be listed in a manifest.
  const auto listed = decode_manifest(encode_manifest({.files = {{*name, 0}}})).manifest;
  DLRUN_EXPECT(listed && listed->files[0].path == *name);
  return true;
}

}  // namespace

Targets output_targets() {
  const Manifest full{{100, 3, 1700000000, "job", 1, 8, {1, 2}, {{"loss", 0.25}, {"norm", NAN}, {"top", -INFINITY}}},
                      {{"model/a.pt", 12, std::string(64, 'a')}, {"\xff", 0}}};
  return {
      {"manifest", run_manifest, {encode_manifest(full), R"({"version":1,"step":0,"sequence":0,"files":[]})"}},
      {"records",
       run_records,
       {std::string(trim(encode_lease({{"job", "n1", 2}, "boot", "token", 5, 9}))),
        std::string(trim(encode_slurm_run({"c.7", 1, "ab"}))), encode_memo_header({"key", "json", 4, "ab"}),
        encode_owner_note({"/runs/a", 7, {"step-00000100-3fa9c2d1"}})}},
      {"output_name",
       run_output_name,
       {"model.pt", "/runs/a//./b/.dlrun/", "checkpoints/x/step-00000100-3fa9c2d1", "step-00000100-3fa9c2d1"}},
  };
}

}  // namespace dlrun::fuzz
