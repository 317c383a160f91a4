#include "audit/audit.hpp"

#include <doctest/doctest.h>

#include <random>

#include "audit/findings.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

using enum FileChange;

Touch touch(int rank, FileChange change, const std::string& name, Volume volume = kNetworkVolume) {
  return {"/job/" + name, volume, rank, change};
}

// Ranks 0 and 1 are on node a, whose disk is volume 1. Ranks 2 and 3 are on b, with volume 2.
struct AuditedJob {
  explicit AuditedJob(std::vector<std::string> patterns = {}, int attempt = 0) : audit(job, plan, attempt) {
    for (const int agent : {0, 1})
      audit.take(agent, {.node = GuardedNode{true, patterns, "/job", "", "/job/private", {Volume(agent + 1)}}});
  }

  std::vector<std::string> see(std::vector<Touch> touches) { return audit.take(0, {.touches = std::move(touches)}); }

  void survey(int agent, std::vector<PrivateFile> files) {
    audit.take(agent, {.survey = FolderSurvey{.listed = files, .files = std::ssize(files)}});
  }

  std::string explain(int rank, std::vector<std::string> last_words) const {
    const auto missing = audit.explain(rank, std::move(last_words));
    return missing ? missing->summary : "nothing";
  }

  bool says(std::string_view text) const {
    for (const auto& paragraph : summarise(audit.findings(true))) {
      if (paragraph.text.find(text) != std::string::npos) return true;
    }
    return false;
  }

  JobSpec job{.directory = "/job"};
  Plan plan{{{0, "a", 0, 0, 2}, {1, "b", 1, 2, 2}}, 4};
  Audit audit;
};

std::vector<int> rivals_after(const std::vector<Touch>& touches) {
  AuditedJob job;
  job.see(touches);
  const auto conflicts = job.audit.findings(true).conflicts;
  return conflicts.empty() ? std::vector<int>() : ranks_in(conflicts.front().changes);
}

void write_series(AuditedJob& job, const std::string& stem, int count) {
  for (int step = 0; step < count; ++step)
    job.see({touch(0, kWrite, stem + std::to_string(step)), touch(1, kWrite, stem + std::to_string(step))});
}

}  // namespace

TEST_CASE("a conflict takes two ranks, one file, and a real change") {
  CHECK(rivals_after({touch(0, kWrite, "x"), touch(3, kRemove, "x")}) == std::vector{0, 3});
  CHECK(rivals_after({touch(1, kMissRemove, "x"), touch(2, kMissRemove, "x"), touch(0, kRemove, "x")}) ==
        std::vector{0, 1, 2});
  CHECK(rivals_after({touch(0, kWrite, "x"), touch(0, kRemove, "x"), touch(1, kWrite, "y")}).empty());
  CHECK(rivals_after({touch(0, kMissRemove, "x"), touch(1, kMissRename, "x")}).empty());
  CHECK(rivals_after({touch(0, kMakeDirectory, "x"), touch(1, kRemove, "x")}).empty());
  CHECK(rivals_after({touch(0, kWrite, "x"), {"/job/x", kNetworkVolume, 1, kWrite, true}}).empty());
  CHECK(rivals_after({touch(0, kWrite, "x"), touch(4, kWrite, "x"), touch(-1, kWrite, "x")}).empty());

  CHECK(rivals_after({touch(0, kWrite, "x", 1), touch(2, kWrite, "x", 2)}).empty());
  CHECK(rivals_after({touch(0, kWrite, "x", 1), touch(2, kWrite, "x", 2), touch(3, kWrite, "x", 2)}) ==
        std::vector{2, 3});
  CHECK(rivals_after({touch(0, kWrite, "exported", 1), touch(2, kWrite, "exported")}) == std::vector{0, 2});
}

TEST_CASE("an entry's rivals are those that a comparison of all pairs finds") {
  std::mt19937 random(7);
  for (int round = 0; round < 500; ++round) {
    Ledger ledger;
    for (int count = 0; count < 6; ++count)
      ledger.note(touch(static_cast<int>(random() % 8), static_cast<FileChange>(random() % 7), "x", random() % 5));
    const Ledger::Entry& entry = *ledger.find("/job/x");
    std::set<int> expected;
    for (const auto& one : entry.uses) {
      for (const auto& other : entry.uses) {
        if (one.clashes_with(other)) expected.insert(one.rank);
      }
    }
    std::set<int> found;
    for (const auto& use : entry.rivals()) found.insert(use.rank);
    REQUIRE((found == expected && entry.is_conflict == !expected.empty()));
  }
}

TEST_CASE("each kind of conflict is announced once, and summed up in one line") {
  AuditedJob job;
  CHECK(job.see({touch(0, kWrite, "step-1")}).empty());
  CHECK(join(job.see({touch(1, kRemove, "step-1")}), "|") ==
        "write conflict on 'step-1': written by rank 0; removed by rank 1");
  CHECK(job.see({touch(2, kMissRemove, "step-1"), touch(0, kWrite, "step-2"), touch(3, kRemove, "step-2")}).empty());
  CHECK(job.says("'step-*' (2 paths): written by rank 0; removed by ranks 1, 3; not found to be removed by rank 2"));
}

TEST_CASE("LOCAL_RANK is suspected only if all the ranks lead their nodes, and have company there") {
  AuditedJob job;
  job.see({touch(0, kWrite, "log"), touch(2, kWrite, "log")});
  CHECK(job.says("LOCAL_RANK == 0"));
  SUBCASE("another rank") { job.see({touch(3, kWrite, "log")}); }
  SUBCASE("one rank a node") { job.plan = {{{0, "a", 0, 0, 1}, {1, "b", 1, 1, 1}, {2, "c", 2, 2, 1}}, 3}; }
  CHECK(!job.says("LOCAL_RANK"));
}

TEST_CASE("the ledger's memory is bounded, and it forgets the paths that were left alone longest") {
  constexpr std::size_t kLimit = 1 << 16;
  Ledger ledger(kLimit);
  std::size_t most = 0;
  for (int file = 0; file < 20000; ++file) {
    ledger.note(touch(0, kWrite, "busy"));
    const std::string name = format("{}-{}", std::string(file % 300, 'x'), file);
    ledger.note(touch(0, kRenameAway, name));
    ledger.note({"/job/" + name + ".done", kNetworkVolume, 0, kRenameOnto, false, "/job/" + name});
    if (file % 10 == 0) ledger.note(touch(1 + file, kWrite, name));
    most = std::max(most, ledger.bytes());
  }
  CHECK(most > kLimit);
  CHECK(most < 2 * kLimit + 2048);
  std::size_t held = 0;
  for (const auto* entries : {&ledger.conflicts(), &ledger.others()}) {
    for (const auto& entry : *entries) held += sizeof entry + entry.path.size() + entry.new_path.size();
  }
  CHECK(held < ledger.bytes());
  CHECK(ledger.forgotten() + std::ssize(ledger.conflicts()) + std::ssize(ledger.others()) == 40001);
  CHECK(ledger.surplus_conflicts() + std::ssize(ledger.conflicts()) == 2000);
  CHECK(ledger.find("/job/busy") != nullptr);
  CHECK(ledger.find("/job/x-1") == nullptr);
  CHECK(ledger.find("/job/-0") != nullptr);
}

TEST_CASE("nor does it grow without end with the number of ranks") {
  Ledger ledger(4096);
  for (int rank = 0; rank < 10000; ++rank) ledger.note(touch(rank, kWrite, "log"));
  CHECK(ledger.bytes() < 3 * 4096);
  CHECK(ledger.forgotten() > 9000);
}

TEST_CASE("a long series hides no other conflict, in its own attempt or a later one") {
  AuditedJob first;
  write_series(first, "sample-", 1200);
  CHECK(first.see({touch(0, kWrite, "model.pt"), touch(1, kWrite, "model.pt")}).size() == 1);
  CHECK(first.says("changed 1201 paths; 1001 of them are"));

  AuditedJob second({}, 1);
  write_series(second, "sample-", 1);
  write_series(second, "late-", 3);
  Findings all;
  all.absorb(first.audit.findings(false));
  all.absorb(second.audit.findings(true));
  CHECK(all.conflicts.size() == 1002);
  CHECK((all.conflicts.back().path == "/job/late-0" && all.conflicts.back().attempt == 1));
  CHECK(all.surplus_conflicts == 202);

  ConflictQuota quota;
  std::size_t admitted = 0;
  for (std::string name = "x"; name.size() < 1200; name += 'x') admitted += quota.admit(name) ? 1 : 0;
  CHECK(admitted == ConflictQuota::kFirst + ConflictQuota::kLateKinds);
}

TEST_CASE("what an agent has dropped, or never guarded, is owned up to") {
  AuditedJob job;
  CHECK((!job.says("forgot") && !job.says("not guarded")));
  job.audit.take(0, {.dropped = 3});
  job.plan.nodes.push_back({2, "c", 2, 4, 1});
  CHECK(job.says("forgot 3 records"));
  CHECK(job.says("the ranks on c were not guarded"));
}

TEST_CASE("a missing file is traced to its taker only if the last words name it") {
  AuditedJob job;
  job.see({touch(2, kRemove, "a/x.pt"), touch(3, kRemove, "b/x.pt"), touch(2, kRemove, "file"),
           touch(1, kRemove, "own"), touch(3, kRemove, "local", 2), touch(0, kRenameAway, "old")});
  job.see({{"/job/new", kNetworkVolume, 0, kRenameOnto, false, "/job/old"}});
  const auto after_missing = [&](const char* path) {
    return job.explain(1, {"File \"t.py\"", format("FileNotFoundError: No such file or directory: '{}'", path)});
  };
  for (const char* path : {"a/x.pt", "./a/x.pt", "/job/a/x.pt", "../a/x.pt"})
    CHECK(after_missing(path) == "it missed 'a/x.pt', which rank 2 on b had removed");
  CHECK(after_missing("old/shard") == "it missed 'old', which rank 0 on a had renamed to 'new'");
  for (const char* path : {"a/x.pt.tmp", "c/x.pt", "own", "local", "older"})
    CHECK_MESSAGE(after_missing(path) == "nothing", path);
  CHECK(job.explain(1, {"File \"t.py\"", "ValueError: a/x.pt"}) == "nothing");

  job.audit.take(0, {.last_misses = {touch(1, kMissRemove, "b/x.pt")}});
  CHECK(job.explain(1, {}) == "it missed 'b/x.pt', which rank 3 on b had removed");
  CHECK(job.explain(1, {"File \"t.py\"", "ZeroDivisionError"}) == "nothing");
}

TEST_CASE("a diverted file may be a shard unless the writer has changed its like") {
  AuditedJob job({"out"});
  job.see({touch(0, kRemove, "out/pruned"), touch(0, kWrite, "out/12-15-01/log"), touch(0, kWrite, "out/shard-0"),
           touch(0, kWrite, "out/a.tfevents.1"), touch(0, kMissRemove, "out/missed")});
  std::vector<PrivateFile> files{{"/job/out/twin", 1, 5, false}};
  for (const char* name : {"shard-1", "pruned", "12-15-02/log", "b.tfevents.2", "missed"})
    files.push_back({format("/job/out/{}", name), 1, 5, true});
  job.survey(0, files);
  CHECK(job.says("could not look through all of 'private'"));
  job.survey(1, {{"/job/out/shard-2", 2, 2048, true}});
  CHECK(!job.says("could not look"));

  const Findings findings = job.audit.findings(true);
  std::vector<std::string> unique;
  for (const auto& file : findings.diversions.at(0).unique_files) unique.push_back(file.path);
  CHECK(join(unique, " ") == "/job/out/missed /job/out/shard-1 /job/out/shard-2");
  CHECK(job.says("'out/shard-*': 2 files (2.0 KiB) of ranks 1, 2"));
}

}  // namespace dlrun
