#include "output/checkpoints.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "checkpoints/names.hpp"
#include "output/latest.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

struct Directory : Scratch {
  static std::string name(int step) { return checkpoint_name(step, 0xabc); }
  static std::string file(int step, const std::string& leaf) { return checkpoint_path(name(step)) + '/' + leaf; }
  std::string folder(int step) const { return checkpoint_path(path(), name(step)); }
  std::string latest() const { return value_of(find_latest(path())).path.value_or("none"); }

  // Up to and including the commit.
  Result<> save(int step) const {
    if (auto created = create_checkpoint(path(), name(step)); !created) return created;
    make_directories(folder(step) + "/deep");
    for (const char* leaf : {"/a", "/deep/b"}) {
      if (const int failure = write_file(folder(step) + leaf, O_CREAT, "weights", Durable::kNo)) {
        return file_error("write", folder(step) + leaf, failure);
      }
    }
    auto files = sync_checkpoint(path(), name(step));
    if (files) files = hash_files(path(), name(step), *files);
    if (!files) return files.error();
    return write_manifest(path(), name(step), {{.step = step, .sequence = step}, *files});
  }

  void commit(int step) const {
    value_of(save(step));
    value_of(unmark_checkpoint(path(), name(step)));
  }

  void replace(int old_step, int step) const {
    if (!save(step)) return;
    symlink("yes", (path() + "/acknowledged").c_str());
    if (unmark_checkpoint(path(), name(step))) static_cast<void>(erase_checkpoint(path(), name(old_step)));
  }

  // Whatever happened, each checkpoint is whole or is debris that can be erased.
  void check_sound() const {
    for (const auto& found : value_of(survey_checkpoints(path()))) {
      if (found.summary) {
        CHECK(value_of(check_checkpoint(path(), found.name)).files.size() == 2);
      } else {
        CHECK(found.marked);
        value_of(erase_checkpoint(path(), found.name));
      }
    }
    for (const auto& found : value_of(survey_checkpoints(path()))) CHECK(found.summary);
  }
};

TEST_CASE("a kill at any call of a save and a removal loses no commit") {
  int call = 0;
  for (bool killed = true; killed; ++call) {
    CAPTURE(call);
    const Directory root;
    root.commit(1);
    killed = killed_at(call, [&] { root.replace(1, 2); });
    CHECK(root.latest() != "none");
    if (is_present(root.path() + "/acknowledged")) CHECK(root.latest() == root.folder(2));
    root.check_sound();
    if (!killed) CHECK(!is_present(root.folder(1)));
  }
  CHECK(call > 40);
}

TEST_CASE("a save that fails at any call says why, and leaves the previous checkpoint") {
  for (const int failure : {ENOSPC, EDQUOT, EROFS, EIO}) {
    int refusals = 0;
    for (int call = 0, more = 1; more != 0; ++call) {
      CAPTURE(call);
      const Directory root;
      root.commit(1);
      Result<> saved = Done{};
      more = failing_at(call, failure, [&] { saved = root.save(2); }) ? 1 : 0;
      CHECK(root.latest() == root.folder(saved ? 2 : 1));
      if (!saved) CHECK((has(outcome(saved), root.path()) && !saved.error().hint.empty()));
      refusals += saved ? 0 : 1;
      root.check_sound();
    }
    CHECK(refusals > 20);
  }
}

TEST_CASE("an error that only close or fsync reports fails the commit") {
  for (const std::string_view failing : {"close", "fsync"}) {
    const Directory root;
    const Faults faults(
        [&](auto call, const auto& path) { return call == failing && path.ends_with(".json") ? EDQUOT : 0; });
    CHECK(has(outcome(root.save(1)), "quota"));
    CHECK(root.latest() == "none");
  }
}

TEST_CASE("each step is on disk before the next begins") {
  const Directory root;
  root.commit(1);
  Names calls;
  {
    const Faults faults([&](std::string_view call, std::string path) {
      if (path.ends_with('/')) path.pop_back();
      calls.push_back(std::string(call) + ' ' + path);
      return 0;
    });
    root.replace(1, 2);
  }
  const auto in_order = [&](const Names& expected) {
    auto next = calls.begin();
    for (const auto& call : expected) {
      next = std::find(next, calls.end(), call);
      REQUIRE_MESSAGE(next != calls.end(), call);
    }
  };
  const std::string marks = root.path() + "/.dlrun/open";
  const std::string all = root.path() + "/checkpoints";
  const std::string manifest = root.folder(2) + "/dlrun-manifest.json";
  in_order({"fsync " + marks, "mkdir " + root.folder(2), "fsync " + all, "open " + manifest});
  for (const char* leaf : {"", "/a", "/deep", "/deep/b"})
    in_order({"fsync " + root.folder(2) + leaf, "write " + manifest});
  in_order({"write " + manifest, "fsync " + manifest, "fsync " + root.folder(2), "unlink " + marks + '/' + root.name(2),
            "fsync " + marks, "unlink " + root.folder(1) + "/dlrun-manifest.json", "fsync " + root.folder(1),
            "unlinkat a", "fsync " + all, "unlink " + marks + '/' + root.name(1)});
}

TEST_CASE("checkpoints need no rename, flock or fsync") {
  const Directory root;
  const Faults faults([](std::string_view call, const auto&) {
    return call.starts_with("rename") || call == "flock" || call == "fsync" ? ENOSYS : 0;
  });
  root.commit(1);
  root.replace(1, 2);
  CHECK(root.latest() == root.folder(2));
  CHECK(!is_present(root.folder(1)));
}

TEST_CASE("damage is skipped loudly, until nothing is left") {
  const Directory root;
  CHECK(root.latest() == "none");
  for (const int step : {1, 2, 3, 4}) root.commit(step);
  root.write(root.file(4, "dlrun-manifest.json"), "{");
  root.write(root.file(3, "a"), "short");
  root.write(root.file(2, "deep/b"), "WEIGHTS");
  CHECK(outcome(check_checkpoint(root.path(), root.name(3))) == "'a' has 5 bytes in place of 7");
  const Latest latest = value_of(find_latest(root.path()));
  CHECK(latest.path == root.folder(1));
  CHECK(latest.skipped.size() == 3);
  CHECK(has(latest.skipped.at(2), "'deep/b' does not match its checksum"));

  unlink((root.folder(1) + "/a").c_str());
  CHECK(has(outcome(find_latest(root.path())), "'a' is missing"));
  CHECK(find_latest(root.path()).error().status == kExitAllDamaged);
}

TEST_CASE("a marked commit that cannot be read is not debris") {
  const Directory root;
  value_of(root.save(1));
  const auto only = [&] { return value_of(survey_checkpoints(root.path())).at(0); };
  CHECK(only().marked);
  SUBCASE("for a fault") {
    const Faults faults(
        [](auto call, const auto& path) { return call == "open" && path.ends_with(".json") ? EIO : 0; });
    CHECK((!only().marked && has(only().problem, "Input/output error")));
  }
  SUBCASE("for a cache that remembers it as missing") {
    bool is_refreshed = false;
    const Faults faults([&](auto /*call*/, const auto& path) {
      is_refreshed |= path == root.folder(1);
      return !is_refreshed && path.ends_with(".json") ? ENOENT : 0;
    });
    CHECK(only().summary);
  }
  SUBCASE("for its version") {
    root.write(root.file(1, "dlrun-manifest.json"), R"({"version":2})");
    CHECK((!only().marked && only().too_new));
    CHECK(has(outcome(find_latest(root.path())), "later release"));
  }
}

TEST_CASE("a manifest that a rank copied from another checkpoint commits nothing") {
  const Directory root;
  root.commit(1);
  value_of(create_checkpoint(root.path(), root.name(2)));
  root.write(root.file(2, "dlrun-manifest.json"), content_of(root.folder(1) + "/dlrun-manifest.json"));
  CHECK(!value_of(survey_checkpoints(root.path())).at(1).summary);
  CHECK(has(outcome(write_manifest(root.path(), root.name(2), {{.step = 2}})), "already"));
}

TEST_CASE("only regular files are listed, and they must keep their size") {
  const Directory root;
  value_of(create_checkpoint(root.path(), root.name(1)));
  root.write(root.file(1, "a"), "1");
  root.write(root.file(1, ".nfs000000000012abcd00000001"), "removed but open");
  REQUIRE(mkfifo((root.folder(1) + "/pipe").c_str(), 0600) == 0);
  REQUIRE(symlink(root.path().c_str(), (root.folder(1) + "/loop").c_str()) == 0);
  const Files files = value_of(sync_checkpoint(root.path(), root.name(1)));
  CHECK(files.size() == 1);
  root.write(root.file(1, "a"), "22");
  CHECK(has(outcome(hash_files(root.path(), root.name(1), files)), "2 bytes in place of 1"));
}

TEST_CASE("what is the user's is left alone") {
  const Directory root;
  root.commit(1);
  root.write("checkpoints/best/a", "");
  root.write(checkpoint_path(root.name(7)), "a file");
  CHECK(value_of(survey_checkpoints(root.path())).size() == 1);
  CHECK(!erase_checkpoint(root.path(), "best"));
  CHECK(!create_checkpoint(root.path(), root.name(1)));

  const std::string archive = root.path() + "/archive";
  REQUIRE(rename(root.folder(1).c_str(), archive.c_str()) == 0);
  REQUIRE(symlink(archive.c_str(), root.folder(1).c_str()) == 0);
  CHECK(root.latest() == root.folder(1));
  for (int repeat = 0; repeat < 2; ++repeat) value_of(erase_checkpoint(root.path(), root.name(1)));
  CHECK(root.latest() == "none");
  CHECK(is_present(archive + "/dlrun-manifest.json"));
}

TEST_CASE("checkpoints behind a broken link are not a fresh start") {
  const Directory root;
  REQUIRE(symlink("unmounted", (root.path() + "/checkpoints").c_str()) == 0);
  CHECK(has(outcome(find_latest(root.path())), "cannot list"));
}

}  // namespace
}  // namespace dlrun
