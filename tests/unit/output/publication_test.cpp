#include "output/publication.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "os/paths.hpp"
#include "output/threads.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

struct Directory : Scratch {
  std::string at(const std::string& name) const { return resolve_path(path(), name); }
  void link(const std::string& name, const std::string& to) const {
    REQUIRE(symlink(to.c_str(), at(name).c_str()) == 0);
  }
  Names staging() const { return list_directory(at(".dlrun/staging")); }

  // `leaves` are the files under the staged path; "" is that path itself.
  Result<> publish(const std::string& name, const std::string& content, const Names& leaves = {""}) const {
    const auto staged = stage_publication(path(), name);
    if (!staged) return staged.error();
    for (const auto& leaf : leaves) {
      make_directories(parent_of(*staged + leaf));
      if (const int failure = write_file(*staged + leaf, O_CREAT, content, Durable::kNo)) {
        return file_error("write", *staged, failure);
      }
    }
    return install_publication(path(), name, *staged);
  }
};

int without_exchange(std::string_view call, const std::string& /*path*/) { return call == "renameat2" ? EINVAL : 0; }

TEST_CASE("a publication is the old one or the new one, after a kill or a fault at any call") {
  Names leaves = {"/a", "/deep/b"};
  Faults::Decide file_system;
  SUBCASE("a file") { leaves = {""}; }
  SUBCASE("a directory") {}
  SUBCASE("a directory on NFS") { file_system = without_exchange; }
  for (const bool kill : {true, false}) {
    for (int call = 0, more = 1; more != 0; ++call) {
      CAPTURE(call);
      const Directory root;
      value_of(root.publish("in/model", "old", leaves));
      const auto work = [&] {
        if (root.publish("in/model", "new", leaves)) symlink("yes", root.at("acknowledged").c_str());
      };
      more = (kill ? killed_at(call, work, file_system) : failing_at(call, EIO, work, file_system)) ? 1 : 0;
      if (more == 0) CHECK((root.staging().empty() && is_present(root.at("acknowledged"))));
      if (!file_system) CHECK(is_present(root.at("in/model")));

      clear_staging(root.path());
      CHECK(root.staging().empty());
      const std::string first = content_of(root.at("in/model" + leaves[0]));
      CHECK((first == "new" || (first == "old" && !is_present(root.at("acknowledged")))));
      CHECK(content_of(root.at("in/model" + leaves.back())) == first);
    }
  }
}

TEST_CASE("a publication that cannot be made says why, and changes nothing") {
  const Directory root;
  root.write("logs/a", "old");
  CHECK(has(outcome(root.publish("model", "", {".npy"})), "nothing was written"));
  CHECK(has(outcome(root.publish("logs", "new")), "Is a directory"));
  CHECK(has(outcome(root.publish("logs/a/b", "new")), "logs/a"));
  const Faults faults([](std::string_view call, const auto&) { return call.starts_with("rename") ? ENOSYS : 0; });
  CHECK(has(outcome(root.publish("logs/a", "new")), "cannot rename"));
  CHECK(content_of(root.at("logs/a")) == "old");
  CHECK(root.staging().empty());
  value_of(remove_published(root.path(), "logs"));
  CHECK(!is_present(root.at("logs")));
}

TEST_CASE("links lead neither out nor into dlrun's files") {
  const Directory root;
  const Scratch outside;
  const std::string precious = outside.write("a", "precious");
  root.write("data/saved/step-00000001-00000abc/a", "");
  root.write(".dlrun/a", "");
  root.link("checkpoints", "data/saved");
  root.link("out", outside.path());
  root.link("own", ".dlrun");
  root.link("self", ".");
  root.link("best", "checkpoints/step-00000001-00000abc");
  root.link("broken", outside.path() + "/absent");
  for (const char* name : {"out/a", "out/new/a", "own/a", "self/.dlrun", "self/checkpoints", "best/a", "broken/a",
                           "data", "data/saved/step-00000001-00000abc"}) {
    CHECK_MESSAGE(!root.publish(name, "new"), name);
    CHECK_MESSAGE(!remove_published(root.path(), name), name);
  }
  value_of(root.publish("self/checkpoints/notes", "new"));
  CHECK(content_of(root.at("data/saved/notes")) == "new");

  root.link("last", precious);
  value_of(root.publish("last", "new"));
  value_of(remove_published(root.path(), "out"));
  CHECK(content_of(precious) == "precious");
  discard_publication(precious);
  CHECK(list_directory(outside.path()) == Names{"a"});
}

TEST_CASE("many can remove the same tree at once") {
  for (int round = 0; round < 10; ++round) {
    const Faults faults([&](auto call, const auto&) { return round % 2 == 0 && call == "rename" ? ENOSYS : 0; });
    const Directory root;
    for (int file = 0; file < 40; ++file)
      root.write("in/old/" + std::to_string(file % 5) + "/" + std::to_string(file), "");
    Names outcomes(4);
    run_in_parallel(4, 4,
                    [&](std::size_t index) { outcomes[index] = outcome(remove_published(root.path(), "in/old")); });
    CHECK(outcomes == Names(4, "ok"));
    CHECK((list_directory(root.at("in")).empty() && root.staging().empty()));
    value_of(remove_published(root.path(), "never/was"));
  }
}

TEST_CASE("a tree is removed with its locked folders, and without what its links lead to") {
  const Directory root;
  const std::string precious = root.write("kept/a", "precious");
  root.write("tree/locked/inner/a", "");
  root.link("tree/link", "../kept");
  root.link("link", "kept");
  constexpr uid_t kNobody = 65534;  // Permissions do not bind root.
  for (const char* name : {"", "tree", "tree/locked", "tree/locked/inner"}) {
    if (geteuid() == 0) REQUIRE(chown(root.at(name).c_str(), kNobody, kNobody) == 0);
  }
  chmod(root.at("tree/locked/inner").c_str(), 0500);
  chmod(root.at("tree/locked").c_str(), 0);
  CHECK(in_child([&] { return geteuid() == 0 && setuid(kNobody) != 0 ? 1 : remove_tree(root.at("tree")); }) == 0);
  CHECK(remove_tree(root.at("link/")) == 0);
  CHECK(remove_tree(root.at("kept/..")) == EINVAL);
  CHECK(remove_tree(root.at("absent/a")) == 0);
  CHECK(list_directory(root.path()) == Names{"kept"});
  CHECK(content_of(precious) == "precious");
}

}  // namespace
}  // namespace dlrun
