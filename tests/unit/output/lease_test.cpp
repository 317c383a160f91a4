#include "output/lease.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "checkpoints/names.hpp"
#include "output/formats.hpp"
#include "output/threads.hpp"
#include "output/visibility.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

// For a test that expects the lease to run out, and for one that expects it not to.
constexpr LeaseTerms kBrief{.beat = 5, .expiry = 30, .leaving = 10};
constexpr LeaseTerms kPatient{.beat = 5, .expiry = kMinute, .leaving = 10};

struct Directory : Scratch {
  std::atomic<int> waits = 0;

  Result<std::shared_ptr<Lease>> take(const std::string& job, const LeaseTerms& terms = kPatient, int agent = 0) {
    return Lease::take(
        path(), {job, "n1", agent}, [this](const std::string&) { ++waits; }, terms);
  }
  Names leases() const { return list_directory(lease_folder(path())); }
};

int without_locks(std::string_view call, const std::string& /*path*/) { return call == "flock" ? ENOLCK : 0; }

TEST_CASE("a live owner is named, with locks or without") {
  for (const bool locks : {true, false}) {
    const Faults faults(locks ? Faults::Decide() : without_locks);
    Directory root;
    auto first = value_of(root.take("first"));
    CHECK(has(outcome(root.take("second")), "in use by job first on n1"));
    CHECK(root.waits == (locks ? 0 : 1));

    const auto sibling = value_of(root.take("first", kPatient, 3));
    CHECK((first->is_held() && !sibling->is_held() && sibling->owner().agent == 0));
    CHECK((first->confirm() && sibling->confirm()));
    first.reset();
    CHECK(root.leases().empty());
  }
}

TEST_CASE("a later attempt takes over from its own job at once, and from no other") {
  Directory root;
  const auto first = value_of(root.take(attempt_name("job", 0)));
  CHECK(has(outcome(root.take(attempt_name("job2", 1))), "in use by job job on n1"));
  const auto ninth = value_of(root.take(attempt_name("job", 9), kPatient, 1));
  CHECK(has(outcome(first->confirm()), "job job attempt 9 on n1 has taken over"));
  const auto tenth = value_of(root.take(attempt_name("job", 10)));
  CHECK(has(outcome(root.take(attempt_name("job", 9), kPatient, 2)), "in use"));
  CHECK((tenth->is_held() && tenth->confirm() && !ninth->confirm()));
  CHECK(root.waits == 0);
}

TEST_CASE("an owner that could not lock is not judged by its lock") {
  Directory root;
  const auto first = [&] {
    const Faults faults(without_locks);
    return value_of(root.take("first"));
  }();
  CHECK(has(outcome(root.take("second")), "in use by job first"));
}

TEST_CASE("a dead owner's claim clears at once on its machine, and after the lease elsewhere") {
  for (const bool here : {true, false}) {
    Directory root;
    root.write(".dlrun/claims/7", encode_lease({{"dead", "n9"}, here ? boot_id() : "another"}));
    const auto lease = value_of(root.take("next", kBrief));
    CHECK(root.leases() == Names{"8"});
    CHECK(root.waits == (here ? 0 : 1));
  }
}

TEST_CASE("a claim can be taken after a kill at any call") {
  for (int call = 0, more = 1; more != 0; ++call) {
    Directory root;
    more = killed_at(call, [&] { static_cast<void>(root.take("killed")); }) ? 1 : 0;
    CHECK(outcome(value_of(root.take("next", kBrief))->confirm()) == "ok");
  }
}

TEST_CASE("of many who try at once, one wins") {
  for (int round = 0; round < 20; ++round) {
    Directory root;
    if (round % 2 == 0) root.write(".dlrun/claims/1", encode_lease({{"dead", "n1"}, boot_id()}));
    std::vector<Result<std::shared_ptr<Lease>>> results(6, Error{});
    run_in_parallel(6, 6, [&](std::size_t index) { results[index] = root.take(std::to_string(index)); });
    int winners = 0;
    for (const auto& result : results) {
      winners += result ? 1 : 0;
      CHECK(has(outcome(result ? (*result)->confirm() : result.error()), result ? "ok" : "in use"));
    }
    CHECK(winners == 1);
  }
}

TEST_CASE("an owner that was overtaken knows it, and spares its successor's file") {
  Directory root;
  auto stalled = value_of(root.take("stalled", {.beat = kHour}));
  REQUIRE(remove_file(lease_path(lease_folder(root.path()), 1)) == 0);
  CHECK(has(outcome(stalled->confirm()), "is gone"));
  const auto next = value_of(root.take("next"));
  CHECK(has(outcome(stalled->confirm()), "job next on n1 has taken over"));
  stalled.reset();
  CHECK(outcome(next->confirm()) == "ok");
}

TEST_CASE("a forked child does not give up its parent's claim") {
  Directory root;
  auto lease = value_of(root.take("parent", {.beat = kHour}));
  CHECK(in_child([&] {
          lease.reset();
          return 0;
        }) == 0);
  CHECK(has(outcome(root.take("other")), "in use by job parent"));
}

TEST_CASE("on a full disk, only one who makes room gets a claim") {
  Directory root;
  const Faults faults([](auto call, const auto&) { return call == "write" ? ENOSPC : 0; });
  CHECK(has(outcome(root.take("job")), "No space left"));
  CHECK(root.leases().empty());
  const auto lease = value_of(root.take("gc", {.on_full_disk = true}));
  CHECK(outcome(lease->confirm()) == "ok");
  CHECK(has(outcome(root.take("job")), "in use"));
}

TEST_CASE("a directory is shared where the job's claim can be seen") {
  Directory root;
  const auto lease = value_of(root.take("job"));
  CHECK(outcome(prove_shared(root.path(), lease->owner())) == "ok");
  CHECK(root.leases() == Names{"1"});
  CHECK(has(outcome(prove_shared(root.path(), {"other"}, 5)), "another directory"));
  CHECK(has(outcome(prove_shared(root.path() + "/absent", lease->owner(), 5)), "does not exist"));
  CHECK(!is_present(root.path() + "/absent"));
  const Faults faults([](auto call, const auto& path) { return call == "open" && has(path, "probe") ? EROFS : 0; });
  CHECK(has(outcome(prove_shared(root.path(), lease->owner())), "Read-only"));
}

}  // namespace
}  // namespace dlrun
