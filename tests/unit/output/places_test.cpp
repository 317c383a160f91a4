#include <csignal>

#include "output/location.hpp"
#include "output/memo.hpp"
#include "output/threads.hpp"
#include "output/visibility.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

TEST_CASE("the fields of --output-dir") {
  const auto resolve = [](const std::string& pattern) {
    return resolve_output_directory(pattern, "/100%t", "42", 0, {});
  };
  CHECK(value_of(resolve("./runs//%j-%%j/")) == "/100%t/runs/42-%j");
  CHECK(value_of(resolve("/%t")).size() == std::string("/19700101-000000").size());
  CHECK(has(outcome(resolve("a%x")), "'%x'"));
  CHECK(has(outcome(resolve("a%")), "'%'"));
  CHECK(!resolve(""));
}

TEST_CASE("a requeued job finds its directories again, in order") {
  const Scratch home;
  std::int64_t time = 1767225600;
  const auto start = [&](const SlurmRun& run) {
    std::string root = value_of(resolve_output_directory("runs/a%t/%t", home.path(), "", time += 86400, run));
    value_of(note_slurm_run(root, run));
    return root;
  };
  const std::string foreign = start({"c:2", 0, "train"});
  const std::string prepare = start({"c:1", 0, "prepare"});
  const std::string first = start({"c:1", 0, "train"});
  const std::string second = start({"c:1", 0, "train"});
  home.write("runs/a", "");
  CHECK(start({"c:1", 1, "train"}) == first);
  CHECK(start({"c:1", 1, "train"}) == second);
  CHECK(start({"c:1", 1, "changed"}) == prepare);
  CHECK(start({"c:1", 1, "train"}) > second);
  CHECK(start({"c:2", 3, "train"}) == foreign);
}

TEST_CASE("a memo holds for its name, host and key, and only while it is whole") {
  const Scratch root;
  const MemoKey key{"a/b", "v1", "n1"};
  const std::string data("x\n\0y", 4);
  value_of(forget(root.path(), key));
  value_of(remember(root.path(), {"a/b", "v0", "n1"}, {"json", "0"}));
  value_of(remember(root.path(), key, {"bytes", data}));
  CHECK(recall(root.path(), key).value_or(Payload{}).data == data);
  CHECK(!recall(root.path(), {"a/b", "v0", "n1"}));
  CHECK(!recall(root.path(), {"a/b", "v1", ""}));

  const std::string name = ".dlrun/once/" + list_directory(root.path() + "/.dlrun/once").at(0);
  const std::string whole = content_of(root.path() + '/' + name);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    root.write(name, whole.substr(0, size) + std::string(size % 2 * (whole.size() - size), '\0'));
    CHECK(!recall(root.path(), key));
  }
  root.write(name, whole);
  value_of(forget(root.path(), {"a/b", "v2", "n1"}));
  CHECK(!recall(root.path(), key));
}

TEST_CASE("a late file is waited for, and one that never comes is returned") {
  const Scratch root;
  root.write("short", "1");
  CHECK(await_visibility(root.path(), {{"short"}, {"short", 1}, {"short", 2}, {"absent"}}, 0).size() == 2);
  int prods = 0;
  const Faults faults([&](auto call, const auto& path) {
    if (call == "open" && path == root.path() && ++prods == 3) root.write("deep/late", "12");
    return 0;
  });
  CHECK(await_visibility(root.path(), {{"deep/late", 2}}, kMinute).empty());
}

TEST_CASE("local file systems are told from others") {
  CHECK(is_on_local_file_system("/dev/shm/not/yet/made"));
  CHECK(!is_on_local_file_system("/proc/self"));
}

TEST_CASE("threads take no signals from the user's program") {
  const auto blocks_interrupt = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGINT) == 1;
  };
  const bool before = blocks_interrupt();
  bool inside = false;
  start_quiet_thread([&] { inside = blocks_interrupt(); }).join();
  CHECK(inside);
  CHECK(blocks_interrupt() == before);
}

}  // namespace
}  // namespace dlrun
