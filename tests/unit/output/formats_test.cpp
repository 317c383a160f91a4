#include "output/formats.hpp"

#include <cmath>

#include "output/checkpoints.hpp"
#include "output/latest.hpp"
#include "output/memo.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

std::string with_files(const std::string& files) {
  return R"({"version":1,"step":1,"sequence":1,"files":[)" + files + "]}";
}

TEST_CASE("a manifest keeps any path and any number") {
  Manifest manifest{{.step = INT64_MAX, .sequence = 7, .job = "j\xff", .part = {2, 3}}};
  manifest.summary.metrics = {{"a", 0.1}, {"b", -INFINITY}, {"c", 5e-324}, {"d", 1e300}, {"e\n\"", -3}};
  for (const char* path : {"a/b", "q\"\\\n\x7f", "caf\xc3\xa9", "caf\xe9", "\xed\xa0\x80", "\xc0\xaf", "\xf0\x9f"}) {
    manifest.files.push_back({path, 1});
  }
  const Manifest read = decode_manifest(encode_manifest(manifest)).manifest.value_or(Manifest{});
  CHECK((read.summary.step == INT64_MAX && read.summary.part.node_rank == 2 && read.summary.job == "j\xef\xbf\xbd"));
  for (std::size_t index = 0; index < manifest.files.size(); ++index) {
    CHECK(read.files.at(index).path == manifest.files[index].path);
  }
  for (std::size_t index = 0; index < manifest.summary.metrics.size(); ++index) {
    CHECK(read.summary.metrics.at(index).name == manifest.summary.metrics[index].name);
    CHECK(read.summary.metrics.at(index).value == manifest.summary.metrics[index].value);
  }
}

TEST_CASE("no part of a manifest is a manifest") {
  const std::string text = encode_manifest({{.step = 1}, {{"a", 1}, {"b", 2}}});
  for (std::size_t size = 0; size + 1 < text.size(); ++size) CHECK(!decode_manifest(text.substr(0, size)).manifest);
  CHECK(!decode_manifest(std::string(100000, '[')).manifest);
}

TEST_CASE("a manifest's files are checked") {
  CHECK(decode_manifest(with_files(R"({"path":"a","size":0,"later":[]})")).manifest);
  for (const char* entry :
       {R"({"path":"../a","size":1})", R"({"path":"/a","size":1})", R"({"path":"a\u0000","size":1})",
        R"({"path_hex":"2e2e","size":1})", R"({"path_hex":"6","size":1})", R"({"path":"a","size":-1})",
        R"({"path":"a"})", R"({"path":"a","size":1,"blake2b":""})", "7",
        R"({"path":"a","size":9223372036854775807},{"path":"b","size":1})"}) {
    CHECK_MESSAGE(has(decode_manifest(with_files(entry)).problem, "\"files\""), entry);
  }
  CHECK(decode_manifest(R"({"version":2})").too_new);
  CHECK(!decode_manifest(R"({"version":"2"})").too_new);
}

// Neither the sample nor these expectations may ever change.
TEST_CASE("a directory in format version 1 can be opened") {
  const std::string root = DLRUN_SAMPLES "/output-v1";
  const auto survey = value_of(survey_checkpoints(root));
  REQUIRE(survey.size() == 4);
  CHECK((survey[3].name == "step-00000400-0badf00d" && survey[3].marked && !survey[3].summary));

  const Manifest first = value_of(check_checkpoint(root, "step-00000100-3fa9c2d1"));
  CHECK((first.summary.step == 100 && first.summary.sequence == 1 && first.summary.time == 1767225600));
  CHECK((first.summary.job == "4242-5d1e7a90c3b2" && first.summary.world_size == 2));
  CHECK((first.summary.metrics.at(0).name == "loss" && first.summary.metrics.at(0).value == 0.5));
  const Manifest diverged = value_of(check_checkpoint(root, "step-00000300-77e0b514"));
  CHECK(diverged.summary.metrics.at(0).value == INFINITY);
  CHECK(std::isnan(diverged.summary.metrics.at(1).value));

  const Latest latest = value_of(find_latest(root));
  const std::string newest = root + "/checkpoints/step-00000200-c41d09e8";
  CHECK(latest.path == newest);
  CHECK(latest.skipped.empty());
  const Files files = value_of(check_checkpoint(root, name_of(newest))).files;
  REQUIRE(files.size() == 3);
  CHECK((files[0].path == "empty" && files[1].path == "hex.txt" && files[2].path == "optimiser/state/rank0.txt"));
  CHECK(files[0].hash == "0e5751c026e543b2e8ab2eb06099daa1d1e5df47778f7787faab45cdf12fe3a8");

  const Payload memo = recall(root, {"tokenise", "v1"}).value_or(Payload{});
  CHECK((memo.format == "json" && memo.data == R"({"tokens":42})"));
  CHECK(decode_slurm_run(content_of(root + "/.dlrun/slurm-job")).value_or(SlurmRun{}).restart_count == 1);
}

}  // namespace
}  // namespace dlrun
