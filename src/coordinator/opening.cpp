// The part of Archive that runs before any worker starts.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "coordinator/archive.hpp"

namespace dlrun {
namespace {

std::string list_damage(const std::vector<Damaged>& damaged) {
  constexpr std::size_t kShown = 10;
  std::string text;
  for (std::size_t index = 0; index < std::min(damaged.size(), kShown); ++index) {
    text += format("\n  {}: {}", damaged[index].name, damaged[index].problem);
  }
  return damaged.size() > kShown ? format("{}\n  and {} more", text, damaged.size() - kShown) : text;
}

Error refuse_fresh_start(const std::string& root, const std::vector<Damaged>& damaged) {
  // Told that it is damaged, a user might delete a checkpoint that needs only the right nodes.
  if (std::any_of(damaged.begin(), damaged.end(), [](const Damaged& one) { return one.misplaced; })) {
    return Error{format("no checkpoint in {} fits this job's nodes, and dlrun will not start from zero over them{}",
                        quote(root), list_damage(damaged)),
                 "start on the nodes that wrote them, or give another --output-dir"};
  }
  return Error{format("every checkpoint in {} is damaged, and dlrun will not start from zero over them{}", quote(root),
                      list_damage(damaged)),
               "restore one (dlrun-out verify checks it), move them away, or give another --output-dir"};
}

int writer_agent(const Desk& desk) { return desk.plan().node_of(desk.output().writer_rank).agent; }

Task<> send_and_forget(Desk& desk, int agent, FileTask work) {
  co_await desk.round(agent, std::move(work));
  co_return Done();
}

}  // namespace

Task<Result<>> Archive::open() {
  auto inventory = co_await claim();
  if (!inventory) co_return inventory.error();
  // First, since debris may be what fills the disk.
  const bool withdrawn = co_await withdraw(inventory->debris);
  if (withdrawn) co_await erase(inventory->debris);
  const auto shared = co_await prove_sharing();
  if (!shared) co_return shared;
  for (const auto& [agent, keeper] : desk_.keeper_of) history.agents.insert(agent);

  committed_ = std::move(inventory->committed);
  last_sequence_ = inventory->last_sequence;
  const auto chosen = co_await choose_resumed(std::move(inventory->damaged));
  if (!chosen) co_return chosen;
  co_await tidy(Action::kUnmark, inventory->needlessly_marked);
  co_return Done();
}

Task<Result<>> Archive::choose_resumed(std::vector<Damaged> unreadable) {
  const std::vector<Committed> candidates = in_resume_order(committed_);
  std::vector<Damaged> damaged;
  for (const Committed& candidate : candidates) {
    const auto damage = co_await find_damage(candidate);
    if (!damage) co_return damage.error();
    if (damage->empty()) {
      newest_ = candidate;
      break;
    }
    damaged.push_back({candidate.name, *damage});
    // So retention neither counts it nor removes it.
    std::erase_if(committed_, [&](const Committed& checkpoint) { return checkpoint.name == candidate.name; });
  }
  damaged.insert(damaged.end(), unreadable.rbegin(), unreadable.rend());

  const std::string& root = desk_.output().directory;
  if (!newest_) {
    if (!damaged.empty()) co_return refuse_fresh_start(root, damaged);
    if (history.had_checkpoint) co_return vanished(format("there is no checkpoint in {}", quote(root)));
    co_return Done();
  }
  if (!damaged.empty()) {
    desk_.warn(format("skipping {} in {}{}", count_of(std::ssize(damaged), "damaged checkpoint"), quote(root),
                      list_damage(damaged)));
  }
  resumed_ = in_use_ = newest_->name;
  checked_.insert(resumed_);
  for (auto& sentence : explain_resume(*newest_, committed_)) desk_.warn(std::move(sentence));
  const auto adopted = std::ranges::count_if(committed_, [](const Committed& one) { return one.summary.adopted; });
  if (const Retention& rules = desk_.output().retention; adopted > 0 && (rules.last || rules.best)) {
    desk_.say(format("{} will not be pruned: {} leads elsewhere, and another output directory may have put them there",
                     count_of(adopted, "older checkpoint"), quote(checkpoint_path(root, ""))));
  }
  desk_.say("resuming from " + printable(checkpoint_path(root, resumed_)));
  note_progress();
  co_return Done();
}

Error Archive::vanished(const std::string& what) const {
  return {format("{}, though this job {} before it was {}; dlrun will not start from zero", what,
                 history.had_checkpoint ? "had a checkpoint" : "used it",
                 was_requeued_with_checkpoint_ ? "requeued" : "restarted"),
          "put it back if it was moved, and check that its file system is mounted; a new job may start from zero"};
}

void Archive::note_progress() {
  history.had_checkpoint = true;
  if (!desk_.output().slurm_run || std::exchange(has_noted_progress_, true)) return;
  desk_.keep(send_and_forget(desk_, desk_.keeper_of.at(writer_agent(desk_)), NoteProgress()));
}

Task<Result<Inventory>> Archive::claim() {
  const int writer = writer_agent(desk_);
  const OutputOptions& output = desk_.output();
  if (output.slurm_run && output.slurm_run->restart_count > 0 && !history.had_checkpoint) {
    const FileTask recall = RecallProgress();
    const auto recalled = co_await desk_.round(writer, recall);
    history.had_checkpoint = was_requeued_with_checkpoint_ = recalled.at(writer).had_progress;
  }

  Desk::Assignments claims;
  for (const auto& node : desk_.plan().nodes) {
    // Where each node has a directory, a node that is new to the job makes its own.
    const bool must_exist = history.agents.contains(node.agent) || (history.had_checkpoint && !output.per_node);
    if (output.per_node || node.agent == writer) claims.emplace(node.agent, TakeLease{must_exist});
  }
  auto answers = co_await desk_.round(std::move(claims));
  if (const auto error = desk_.first_error(answers)) co_return *error;
  for (const auto& [agent, done] : answers) {
    if (!done.missing) continue;
    co_return vanished(
        format("the output directory {} is missing on {}", quote(output.directory), desk_.node_of_agent(agent).host));
  }

  for (const auto& node : desk_.plan().nodes) {
    const int keeper = output.per_node ? answers.at(node.agent).owner : writer;
    desk_.keeper_of[node.agent] = keeper;
    keepers_.try_emplace(keeper, Part{node.node_rank});
  }
  std::vector<Survey> surveys;
  for (auto& [keeper, part] : keepers_) {
    part.count = static_cast<int>(keepers_.size());
    surveys.push_back({desk_.node_of_agent(keeper).host, part, std::move(answers[keeper].found)});
  }
  co_return take_inventory(surveys);
}

Task<Result<>> Archive::prove_sharing() {
  const std::string owner = attempt_name(desk_.job().id, desk_.attempt());
  Desk::Assignments proofs;
  for (const auto& [agent, keeper] : desk_.keeper_of) {
    if (agent != keeper) proofs.emplace(agent, ProveShared{{owner, desk_.node_of_agent(keeper).host, keeper}});
  }
  auto answers = co_await desk_.round(std::move(proofs));
  auto error = desk_.first_error(answers);
  if (!error) co_return Done();

  // Nodes can fail in different ways, and the user should learn of them all at once.
  std::map<std::string, std::vector<std::string>> hosts_by_problem;
  for (const auto& [agent, done] : answers) {
    if (done.error) hosts_by_problem[done.error->message].push_back(desk_.node_of_agent(agent).host);
  }
  error->message =
      format("the output directory {} is not shared and writable on every node", quote(desk_.output().directory));
  for (const auto& [problem, hosts] : hosts_by_problem)
    error->message += format("\n  {}: {}", join_briefly(hosts), problem);
  error->hint = "choose a directory on a shared file system, or give each node its own with --output-per-node";
  co_return *error;
}

// Empty if there is none. A node that cannot see a sound checkpoint is an error, as skipping it would lose work.
Task<Result<std::string>> Archive::find_damage(Committed checkpoint) {
  const std::string& name = checkpoint.name;
  const std::vector<std::string> names{name};
  auto answers = co_await on_keepers(Action::kCheck, names);
  if (const auto error = desk_.first_error(answers)) co_return error->message;
  Listings listed;
  Listings with_hashes;
  rank_files_ = RankFiles(checkpoint.summary.world_size);
  for (auto& [keeper, done] : answers) {
    for (const auto& file : done.files) {
      if (!file.hash.empty()) with_hashes[keeper].push_back(file);
    }
    has_files_ = has_files_ || !done.files.empty();
    rank_files_.add(done.files);
    listed[keeper] = std::move(done.files);
  }
  const auto seen = co_await await_on_followers(checkpoint_path(name), std::move(listed));
  if (!seen) co_return seen.error();

  hashing_ = true;
  const auto hashed = co_await hash(name, with_hashes);
  hashing_ = false;
  if (!hashed) co_return hashed.error().message;
  for (const auto& [keeper, files] : with_hashes) {
    for (std::size_t index = 0; index < files.size(); ++index) {
      if (files[index].hash == hashed->at(keeper)[index].hash) continue;
      co_return format("{} does not have its recorded hash", quote(files[index].path));
    }
  }
  co_return std::string();
}

}  // namespace dlrun
