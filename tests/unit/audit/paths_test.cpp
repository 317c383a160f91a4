// Patterns, similar paths, time stamps and volumes.
#include <doctest/doctest.h>
#include <fnmatch.h>
#include <sys/sysmacros.h>

#include <random>

#include "audit/paths.hpp"
#include "audit/stamps.hpp"
#include "base/text.hpp"
#include "write_guard/patterns.hpp"

namespace dlrun {
namespace {

std::string follow_test_links(const std::string& path) { return path == "/job/latest" ? "/data/v2" : path; }

// As a node would match a pattern that was typed in /job.
bool is_given_to_writer(std::string_view typed, std::string_view path) {
  for (const auto& glob : resolve_glob(anchor_glob(typed, "/job", "/out[1]"), follow_test_links)) {
    if (guard::matches(glob, path, "/job")) return true;
  }
  return false;
}

std::string stamped_glob(std::string_view path, std::string_view directory = "/job") {
  const auto folder = find_stamped_folder(path, false, directory);
  return folder ? folder->glob : "none";
}

}  // namespace

TEST_CASE("a pattern matches what the reference says") {
  struct Case {
    const char* typed;
    const char* matching;
    const char* others;
  };
  for (const Case& it : {
           Case{"*.ckpt", "/job/a.ckpt /far/b/.ckpt /job/a.ckpt/shard", "/job/a.ckpt.tmp /job/ckpt"},
           Case{"runs", "/job/runs /job/a/runs/b /runs/c", "/job/runs2 /job/old-runs"},
           Case{"job", "/job/job /other/job", "/job /job/a"},
           Case{"runs/", "/job/runs /job/runs/a", "/job/a/runs"},
           Case{"./runs/*/log", "/job/runs/a/log /job/runs/a/log/b", "/job/runs/log /job/runs/a/b/log"},
           Case{"runs/**/log", "/job/runs/log /job/runs/a/b/log", "/job/runs/catalog /job/log"},
           Case{"runs/**.pt", "/job/runs/a.pt /job/runs/a/b.pt", "/job/a.pt"},
           Case{"../x//y", "/x/y", "/job/x/y"},
           Case{".", "/job /job/a", "/job2 /a"},
           Case{"/", "/a /job/b", ""},
           Case{"{output_dir}/a", "/out[1]/a", "/out1/a /job/a"},
           Case{"v[0-4a]?", "/v0x /vaa", "/v5x /v0 /v0/x"},
           Case{"/a[!b]c", "/axc", "/abc /a/c"},
           Case{"a\\*[", "/a*[", "/ab["},
           Case{"./latest", "/job/latest /data/v2/a", "/data/v1"},
           Case{"latest/*.pt", "/data/v2/a.pt", "/job/latest /data/v2/a"},
       }) {
    for (const auto path : split_words(it.matching)) CHECK_MESSAGE(is_given_to_writer(it.typed, path), it.typed, path);
    for (const auto path : split_words(it.others)) CHECK_MESSAGE(!is_given_to_writer(it.typed, path), it.typed, path);
  }
}

TEST_CASE("without **, patterns agree with libc's fnmatch") {
  std::mt19937 random(7);
  const auto make = [&](std::vector<std::string> pieces) {
    std::string text = "/";
    for (auto count = random() % 7; count > 0; --count) text += pieces[random() % pieces.size()];
    return text;
  };
  int matched = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string pattern = make({"a", "b", "/", "*", "*", "?", "[ab]", "[!a]", "[]a-b]", "\\?"});
    const std::string path = make({"a", "a", "b", "/", "?", "]"});
    if (pattern.find("**") != std::string::npos) continue;
    const bool expected = fnmatch(pattern.c_str(), path.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
    matched += expected ? 1 : 0;
    if (guard::matches(pattern, path, "") != expected) FAIL(pattern, " against ", path);
  }
  CHECK(matched > 1000);
}

TEST_CASE("paths that differ in numbers or long hex ids fold into one") {
  CHECK(shape_of("/r/step-9.pt") == shape_of("/r/step-100.pt"));
  CHECK(shape_of("/r/0a1b2c3d4e.bin") == shape_of("/r/ffffffff.bin"));
  CHECK(shape_of("/r/face.bin") != shape_of("/r/cafe.bin"));
  CHECK(shape_of("/r/step-9.pt") != shape_of("/r/step-9.pt.tmp"));
  CHECK(fold({"/v2/epoch=1-step=10.ckpt", "/v2/epoch=1-step=20.ckpt"}) == "/v2/epoch=1-step=*.ckpt");
  CHECK(fold({"/v2/step-1"}) == "/v2/step-1");
}

TEST_CASE("a suggested flag survives the shell, and covers the rest of its series but not the neighbours") {
  CHECK(flag_for({"/job/v2/step-1.pt"}, "/job") == "--writer-only 'v2/step-*.pt'");
  CHECK(flag_for({"/job/model.pt"}, "/job") == "--writer-only './model.pt'");
  CHECK(flag_for({"/job2/it's [a]*"}, "/job") == R"(--writer-only '/job2/it'\''s \[a]\*')");
  CHECK(flag_for({"/j[o]b/a/b"}, "/j[o]b") == "--writer-only 'a/b'");
  CHECK(is_given_to_writer(quote_glob("/a[1]*?\\"), "/a[1]*?\\"));
  CHECK(show_path("/job/a\x1b[2J", "/job").find('\x1b') == std::string::npos);
}

TEST_CASE("dates and times are told from other numbers") {
  for (const char* stamp : {"20261225-121501", "2026-12-25_12-15-01", "2026-12-25T12:15:01.123456", "2026-12-25",
                            "12:15:01", "1798200901", "1798200901123"})
    CHECK(without_stamps(std::string("/run_") + stamp + "/a") == "/run_*/a");
  for (const char* path : {"/step-00001000", "/model-00001-of-00004", "/17982009011", "/mp_rank_01_002"})
    CHECK(without_stamps(path) == path);
  CHECK(is_event_file("/a/events.out.tfevents.1.host"));
  CHECK(!is_event_file("/tfevents/a"));
}

TEST_CASE("the pattern for a stamped folder fits another day's run, and never the whole directory") {
  CHECK(stamped_glob("/job/runs/Dec25_14-27-10_n1/log") == "/job/runs/???[0-9]*");
  CHECK(stamped_glob("/job/outputs/2026-12-25/14-27-10/.hydra/config.yaml") == "/job/outputs/*/[0-9]*");
  CHECK(stamped_glob("/job/20261225-121501/log") == "/job/[0-9]*");
  CHECK(stamped_glob("/job/wandb/run-20261225_121501-x7f/log") == "/job/wandb/run-[0-9]*");
  CHECK(stamped_glob("/2026-12-25/12-15-01/log", "/2026-12-25") == "/2026-12-25/[0-9]*");
  CHECK(stamped_glob("/2026-12-25/log", "/2026-12-25") == "none");
  CHECK(stamped_glob("/job/2026-12-25.log") == "none");
}

TEST_CASE("a mount is local unless its type says otherwise") {
  const char* mounts =
      "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
      "23 22 0:40 / /home rw - nfs4 server:/home rw\n"
      "24 22 0:41 / /bucket rw master:2 shared:3 - fuse.gcsfuse bucket rw\n"
      "25 22 0:42 / /image ro - fuse.squashfuse image ro\n"
      "not a mount - \n";
  const auto here = read_volumes(mounts, "one boot");
  const auto there = read_volumes(mounts, "another");
  CHECK(here.size() == 4);
  const auto is_shared = [&](std::uint64_t device) { return is_same_volume(here.at(device), there.at(device)); };
  CHECK((is_shared(makedev(0, 40)) && is_shared(makedev(0, 41))));
  CHECK((!is_shared(makedev(8, 1)) && !is_shared(makedev(0, 42))));
  CHECK(is_same_volume(here.at(makedev(8, 1)), there.at(makedev(0, 40))));
}

}  // namespace dlrun
