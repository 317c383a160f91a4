// Drives the real Coordinator over disks that exist only in memory. File operations are done in random order, and the
// job is cut off after a random number of them; the next run must then find what was acknowledged, and no damage.

#include <doctest/doctest.h>

#include <random>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "coordinator/coordinator.hpp"

namespace dlrun {
namespace {

constexpr int kNodes = 3;
using Disk = std::map<std::string, Found>;
using Action = OnCheckpoints::Action;

class Run {
 public:
  // One disk is shared; otherwise each node has its own.
  Run(std::vector<Disk>& disks, std::mt19937& random, int keep_last = 1) : disks_(disks), random_(random) {
    job_.id = std::to_string(random());
    job_.output = {.directory = "/out", .per_node = disks.size() > 1, .retention = {.last = keep_last}};
    for (int node = 0; node < kNodes; ++node) plan_.nodes.push_back({node, format("n{}", node), node, node, 1});
    plan_.world_size = kNodes;
    coordinator.open();
  }

  void call(int rank, Fields fields, int attempt = 0, int client = 1) {
    replies.erase(rank);
    coordinator.on_calls(rank, {attempt, {{client, rank, std::move(fields)}}});
  }

  // False if the budget ran out first.
  bool work_until(const std::function<bool()>& is_done, int& budget) {
    for (collect(); !is_done(); collect()) {
      if (budget-- <= 0) return false;
      REQUIRE_FALSE(file_operations_.empty());
      std::swap(file_operations_[random_() % file_operations_.size()], file_operations_.back());
      const OrderEnvelope envelope = std::move(file_operations_.back());
      file_operations_.pop_back();
      coordinator.context().on_file_operation_done(envelope.agent,
                                                   perform(envelope.agent, std::get<FileOperation>(envelope.message)));
    }
    return true;
  }

  bool all_call(const Fields& fields, int& budget) {
    for (int rank = 0; rank < kNodes; ++rank) call(rank, fields);
    if (!work_until([&] { return replies.size() == kNodes; }, budget)) return false;
    for (const auto& [rank, reply] : replies) REQUIRE(reply[0] == "ok");
    return true;
  }

  void finish_file_operations(int& budget) {
    REQUIRE(work_until([&] { return file_operations_.empty(); }, budget));
  }

  void collect() {
    for (auto& envelope : coordinator.context().take_envelopes()) {
      if (const auto* reply = std::get_if<Reply>(&envelope.message)) {
        replies[envelope.agent] = reply->fields;
      } else if (const auto* shared = std::get_if<Replies>(&envelope.message)) {
        for (const auto& addressee : shared->addressees) replies[addressee.agent] = shared->fields;
        if (shared->fields[0] == "error") shared_errors.push_back(shared->fields[2]);
      } else {
        file_operations_.push_back(std::move(envelope));
      }
    }
    for (const auto& notice : coordinator.context().take_notices()) CHECK_MESSAGE(!notice.is_warning, notice.text);
  }

 private:
  static void apply(Action action, const std::string& name, Disk& disk) {
    if (action == Action::kCreate) disk[name] = {.name = name};
    if (action == Action::kErase) disk.erase(name);
    if (!disk.contains(name)) return;
    if (action == Action::kCreate || action == Action::kMark) disk[name].marked = true;
    if (action == Action::kUnmark) disk[name].marked = false;
    if (action == Action::kWithdraw) disk[name].summary.reset();
  }

  FileOperationDone perform(int agent, const FileOperation& file_operation) {
    const auto* change = std::get_if<OnCheckpoints>(&file_operation.work);
    if (change != nullptr && change->action == declined) {
      return {.round = file_operation.round, .error = Error{"the job is ending"}, .declined = true};
    }
    if (is_cut_off) return {file_operation.round, Error{"the node was lost"}};
    Disk& disk = disks_[agent % disks_.size()];
    FileOperationDone done{.round = file_operation.round, .owner = agent};
    std::visit(Overloaded{
                   [&](const TakeLease&) {
                     for (const auto& [name, found] : disk) done.found.push_back(found);
                   },
                   [&](const OnCheckpoints& work) {
                     for (const auto& name : work.names) apply(work.action, name, disk);
                     if (work.action == Action::kSync) done.files = {{"shard", 1}};
                   },
                   [&](const WriteManifest& work) {
                     disk.at(work.checkpoint).summary.emplace(work.manifest.summary).totals =
                         totals_of(work.manifest.files);
                   },
                   [&](const AwaitFiles& work) {
                     if (work.files.empty() || work.files[0].path != kManifestName) return;
                     const auto found = disk.find(work.folder.substr(work.folder.rfind('/') + 1));
                     if (found == disk.end() || !found->second.summary) done.files = work.files;
                   },
                   [](const auto&) {},
               },
               file_operation.work);
    return done;
  }

  std::vector<Disk>& disks_;
  std::mt19937& random_;
  JobSpec job_;
  Plan plan_;
  std::vector<OrderEnvelope> file_operations_;

 public:
  Coordinator coordinator{job_, plan_, 0};
  std::map<int, Fields> replies;
  std::vector<std::string> shared_errors;  // Those that went to several nodes.
  std::optional<Action> declined;
  bool is_cut_off = false;
};

// Returns the step that it resumes from, or -1.
std::int64_t check_resume(const Run& run, const std::vector<Disk>& disks) {
  const auto& opened = *run.coordinator.opened();
  REQUIRE_MESSAGE(static_cast<bool>(opened), (opened ? "" : opened.error().message));
  const std::string path = run.coordinator.resume_from();
  if (path.empty()) return -1;
  const std::string name = path.substr(path.rfind('/') + 1);
  for (const auto& disk : disks) REQUIRE(disk.at(name).summary);
  return disks[0].at(name).summary->step;
}

}  // namespace

TEST_CASE("a crash between any two chores loses no acknowledged commit and leaves nothing that looks damaged") {
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<Disk> disks(seed % 2 == 0 ? 1 : kNodes);
    std::int64_t acknowledged = -1;
    for (int restart = 0; restart < 10; ++restart) {
      int budget = static_cast<int>(random() % 80);
      Run run(disks, random, 1 + static_cast<int>(seed / 2 % 2));
      if (!run.work_until([&] { return run.coordinator.opened().has_value(); }, budget)) continue;
      std::int64_t step = check_resume(run, disks);
      REQUIRE(step >= acknowledged);
      while (run.all_call({"checkpoint", std::to_string(++step), ""}, budget) &&
             run.all_call({"commit", "", "0"}, budget)) {
        acknowledged = step;
      }
    }
  }
}

TEST_CASE("of two saves that commit together, neither removes the other while the nodes still look for it") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<Disk> disks(1);
    Run run(disks, random);
    int budget = 1000;
    run.finish_file_operations(budget);
    for (const int step : {1, 2}) {
      for (int rank = 0; rank < kNodes; ++rank) run.call(rank, {"checkpoint", std::to_string(step), ""}, 0, step);
    }
    run.finish_file_operations(budget);
    for (const int step : {1, 2}) {
      for (int rank = 0; rank < kNodes; ++rank) run.call(rank, {"commit", "", "0"}, 0, step);
    }
    run.finish_file_operations(budget);
    REQUIRE(join(run.shared_errors, "; ") == "");
    REQUIRE(disks[0].size() == 1);
    REQUIRE(disks[0].begin()->second.summary.value().step == 2);
  }
}

TEST_CASE("a barrier does not go on asking lost nodes whether they see a publication") {
  std::mt19937 random(1);
  std::vector<Disk> disks(1);
  Run run(disks, random);
  int budget = 1000;
  run.finish_file_operations(budget);
  for (const Fields& request : {Fields{"publish", "model.pt"}, Fields{"commit"}}) {
    run.call(0, request);
    run.finish_file_operations(budget);
  }
  for (int rank = 0; rank < kNodes; ++rank) run.call(rank, {"barrier", "a", ""});
  run.is_cut_off = true;
  run.finish_file_operations(budget);
  CHECK(run.replies.at(0).at(2) == "on n1, n2: the node was lost");
}

TEST_CASE("a once that has been reported no longer depends on its runner") {
  std::mt19937 random(1);
  std::vector<Disk> disks(1);
  Run run(disks, random);
  int budget = 1000;
  run.finish_file_operations(budget);
  const Fields once{"once", "fetch", "", "job", ""};
  for (const int rank : {0, 1}) run.call(rank, once);
  run.call(0, {"commit", "bytes", "result"});
  run.call(0, once);
  run.call(0, {});
  run.finish_file_operations(budget);
  CHECK(join(run.replies.at(1), " ") == "ok done bytes result");
}

TEST_CASE("tidying that a node declines because the job is ending draws no warning and loses nothing") {
  for (const Action action : {Action::kUnmark, Action::kCheck, Action::kMark, Action::kWithdraw, Action::kErase}) {
    std::mt19937 random(1);
    std::vector<Disk> disks(1);
    Run run(disks, random, 2);
    int budget = 1000;
    run.finish_file_operations(budget);
    run.declined = action;
    for (const char* step : {"1", "2", "3"}) {
      REQUIRE(run.all_call({"checkpoint", step, ""}, budget));
      REQUIRE(run.all_call({"commit", "", "0"}, budget));
    }
    run.finish_file_operations(budget);
    CHECK(disks[0].size() == (action == Action::kUnmark ? 2 : 3));
  }
}

TEST_CASE("a call that is refused because ranks have gone is blamed on the first of them") {
  for (const Fields& request : {Fields{"barrier", "a", ""}, Fields{"checkpoint", "1", ""}}) {
    for (const bool calls_first : {true, false}) {
      std::mt19937 random(1);
      std::vector<Disk> disks(1);
      Run run(disks, random);
      int budget = 1000;
      run.finish_file_operations(budget);
      if (calls_first) run.call(0, request);
      run.coordinator.on_rank_exit(2);
      run.coordinator.on_rank_exit(1);
      if (!calls_first) run.call(0, request);
      run.finish_file_operations(budget);
      CHECK(run.replies.at(0).at(1) == "rank-gone");
      CHECK(run.coordinator.context().culprit_for(0) == 2);
    }
  }
}

TEST_CASE("the coordinator tells who waits for whom, and the newest checkpoint") {
  std::mt19937 random(1);
  std::vector<Disk> disks(1);
  Run run(disks, random);
  int budget = 1000;
  const auto waits = [&] {
    run.finish_file_operations(budget);
    std::string text;
    for (const auto& wait : run.coordinator.waits()) {
      text += format("{}: {} for {};", wait.what, describe_ranks(wait.ranks), describe_ranks(wait.missing));
    }
    return text;
  };
  CHECK(waits() == "");
  REQUIRE(run.all_call({"checkpoint", "5", ""}, budget));
  run.call(1, {"commit", "", "0"});
  CHECK(waits() == "checkpoint 5: rank 1 for ranks 0, 2;");
  CHECK(run.coordinator.newest_checkpoint() == "");
  for (const int rank : {0, 2}) run.call(rank, {"commit", "", "0"});
  CHECK(waits() == "");
  CHECK(run.coordinator.newest_checkpoint() == "/out/checkpoints/" + disks[0].begin()->first);

  run.call(0, {"barrier", "epoch", ""});
  for (const int rank : {2, 1}) run.call(rank, {"once", "fetch", "", "job", ""});
  CHECK(waits() == "barrier 'epoch': rank 0 for ranks 1, 2;once 'fetch': rank 1 for rank 2;");
}

TEST_CASE("a vote from another attempt counts for nothing") {
  std::mt19937 random(1);
  std::vector<Disk> disks(1);
  Run run(disks, random);
  int budget = 1000;
  REQUIRE(run.work_until([&] { return run.coordinator.opened().has_value(); }, budget));
  REQUIRE(run.all_call({"checkpoint", "5", ""}, budget));
  run.call(0, {"commit", "1000", "0"});
  run.call(1, {"commit", "", "0"});
  run.call(2, {"commit", "", "0"}, 7);
  run.coordinator.context().set_time(kSecond);
  run.coordinator.context().ring_alarms();
  run.collect();
  CHECK(run.replies.at(1).at(2) == "step 5 was not committed: timed out after 1s waiting for rank 2");
  CHECK_FALSE(disks[0].begin()->second.summary);
}

}  // namespace dlrun
