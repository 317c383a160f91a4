#include "coordinator/checkpoint_manager.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "coordinator/visibility_tracker.hpp"

namespace dlrun {
namespace {

// Largest first, each to the node with the least so far. Gives positions in `files`.
std::vector<std::vector<std::size_t>> share_out(const Files& files, std::size_t nodes) {
  std::vector<std::size_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](auto left, auto right) { return files[left].size > files[right].size; });
  std::set<std::pair<std::int64_t, std::size_t>> loads;
  for (std::size_t node = 0; node < nodes; ++node) loads.emplace(0, node);
  std::vector<std::vector<std::size_t>> shares(nodes);
  for (const std::size_t position : order) {
    const auto [load, node] = loads.extract(loads.begin()).value();
    shares[node].push_back(position);
    loads.emplace(load + files[position].size + 1, node);
  }
  return shares;
}

bool has_files(const Committed& checkpoint) {
  return checkpoint.summary.totals.files_with_data + checkpoint.summary.totals.empty_files > 0;
}

bool have_same_sizes(const Files& left, const Files& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& one, const auto& other) {
    return one.path == other.path && one.size == other.size;
  });
}

}  // namespace

std::string CheckpointManager::newest() const { return newest_ ? newest_->name : ""; }

std::string CheckpointManager::advice_on_full_disk() const {
  if (!newest_) return "";
  return advise_on_full_disk(context_.output().retention, std::ssize(committed_), newest_->summary.totals.bytes);
}

// The job's id is random, so a name is never that of a folder which a killed run may still be writing to.
Committed CheckpointManager::reserve(std::int64_t step) {
  const std::int64_t sequence = ++last_sequence_;
  const auto token = std::hash<std::string>()(format("{} {} {}", context_.job().id, context_.attempt(), sequence));
  return {checkpoint_name(step, static_cast<std::uint32_t>(token)),
          {.step = step,
           .sequence = sequence,
           .job = context_.job().id,
           .attempt = context_.attempt(),
           .world_size = context_.plan().world_size}};
}

Task<Result<>> CheckpointManager::create(Committed checkpoint) {
  const std::string& name = checkpoint.name;
  if (!std::exchange(has_begun_saving_, true)) co_await make_room(checkpoint.summary.step);
  const std::int64_t room = newest_ ? newest_->summary.totals.bytes : 0;
  Assignments creations;
  for (const auto& [holder, part] : holders_) {
    creations.emplace(holder, OnCheckpoints{Action::kCreate, {name}, room / part.count});
  }
  const auto answers = co_await context_.round(std::move(creations));
  if (const auto error = context_.first_error(answers)) co_return *error;
  Listings folder;
  for (const auto& [holder, part] : holders_) folder[holder].push_back({checkpoint_path(name)});
  co_return co_await await_on_others(std::string(), std::move(folder));
}

Task<Result<>> CheckpointManager::commit(Committed checkpoint) {
  const std::vector<std::string> names{checkpoint.name};
  const auto written = co_await write_manifests(checkpoint);
  if (!written) {
    still_written_.erase(checkpoint.name);
    co_await remove(names);
    co_return Error{format("step {} was not committed: {}", checkpoint.summary.step, written.error().message),
                    written.error().hint};
  }
  committed_.push_back(*written);
  if (!newest_ || is_older(*newest_, *written)) newest_ = *written;
  note_progress();
  checked_.insert(checkpoint.name);
  unannounced_.insert(checkpoint.name);
  co_await tidy(Action::kUnmark, names);

  Listings manifest;
  for (const auto& [holder, part] : holders_) manifest[holder].push_back({std::string(kManifestName)});
  const auto seen = co_await await_on_others(checkpoint_path(checkpoint.name), std::move(manifest));
  unannounced_.erase(checkpoint.name);
  if (seen) co_await prune(written->summary.assessment.run);
  // From now on it is an older checkpoint, to be checked before another goes in its favour.
  checked_.erase(checkpoint.name);
  still_written_.erase(checkpoint.name);
  if (!seen) {
    co_return Error{format("step {} is committed, but {}", checkpoint.summary.step, seen.error().message),
                    seen.error().hint};
  }
  co_return Done();
}

Task<Result<Committed>> CheckpointManager::write_manifests(Committed checkpoint) {
  auto listings = co_await sync(checkpoint.name);
  if (listings && context_.output().checksum) listings = co_await hash(checkpoint.name, std::move(*listings));
  if (!listings) co_return listings.error();

  const bool empty = std::ranges::all_of(*listings, [](const auto& listing) { return listing.second.empty(); });
  // It would be resumed from, and would push the good ones out.
  if (empty && std::ranges::any_of(committed_, has_files)) {
    co_return Error{"no rank wrote a file in it, though earlier checkpoints have files",
                    "save into the directory that the checkpoint call gives"};
  }

  RankFiles rank_files(checkpoint.summary.world_size);
  for (const auto& [holder, files] : *listings) {
    checkpoint.summary.totals += totals_of(files);
    rank_files.add(files);
  }
  Judged judged = assess_save(checkpoint, committed_, resumed_, rank_files.lack_since(rank_files_));
  checkpoint.summary.assessment = judged.assessment;

  Assignments writes;
  for (const auto& [holder, part] : holders_) {
    checkpoint.summary.part = part;
    writes.emplace(holder, WriteManifest{checkpoint.name, {checkpoint.summary, std::move((*listings)[holder])}});
  }
  const auto answers = co_await context_.round(std::move(writes));
  if (const auto error = context_.first_error(answers)) co_return *error;

  if (judged.assessment.flaw.empty()) rank_files_ = std::move(rank_files);
  for (auto& warning : judged.warnings) context_.warn(std::move(warning));
  if (std::string reason = suspicion_of(checkpoint.summary); !reason.empty()) {
    constexpr std::size_t kMostSuspects = 100;
    if (suspects_.size() == kMostSuspects) suspects_.erase(suspects_.begin() + 1);  // The first shows when it began.
    suspects_.push_back({checkpoint_path(context_.output().directory, checkpoint.name), std::move(reason)});
  }
  if (empty) warn_once("a checkpoint was committed with no file in it; does the script save somewhere else?");
  const auto& best = context_.output().retention.best;
  const auto& metrics = checkpoint.summary.metrics;
  if (best && std::none_of(metrics.begin(), metrics.end(), [&](const auto& one) { return one.name == best->metric; })) {
    warn_once(format("a checkpoint has no metric {}, so --keep-best cannot rank it", quote(best->metric)));
  }
  co_return checkpoint;
}

// Only the node that wrote a file can flush it, and only that node is sure to see it whole. So all are asked.
Task<Result<CheckpointManager::Listings>> CheckpointManager::sync(std::string name) {
  Assignments syncs;
  for (const auto& [agent, holder] : context_.holder_of) syncs.emplace(agent, OnCheckpoints{Action::kSync, {name}});
  const auto answers = co_await context_.round(std::move(syncs));
  if (const auto error = context_.first_error(answers)) co_return *error;

  std::map<int, std::map<std::string, std::int64_t>> sizes;
  for (const auto& [agent, done] : answers) {
    if (!done.open_files.empty() && still_written_.insert(name).second) {
      context_.warn(
          format("checkpoint {} may be incomplete: a worker on {} has voted with {} still open for writing; "
                 "close the files first. No older checkpoint goes in its favour now",
                 name, context_.node_of_agent(agent).host, quote(done.open_files.front())));
    }
    auto& known = sizes[context_.holder_of.at(agent)];
    for (const auto& file : done.files) known[file.path] = std::max(known[file.path], file.size);
  }
  Listings listings;
  for (const auto& [holder, known] : sizes) {
    for (const auto& [path, size] : known) listings[holder].push_back({path, size});
  }

  Assignments waits;
  for (const auto& [agent, done] : answers) {
    const Files& all = listings[context_.holder_of.at(agent)];
    if (!have_same_sizes(all, done.files))
      waits.emplace(agent, AwaitFiles{checkpoint_path(name), all, kVisibilityLimit});
  }
  const auto unseen = co_await context_.round(std::move(waits));
  if (const auto error = first_unseen(context_, unseen)) co_return *error;
  co_return listings;
}

Task<Result<CheckpointManager::Listings>> CheckpointManager::hash(std::string name, Listings listings) {
  std::map<int, std::vector<int>> sharers;
  for (const auto& [agent, holder] : context_.holder_of) sharers[holder].push_back(agent);
  Assignments hashes;
  for (const auto& [holder, files] : listings) {
    const auto shares = share_out(files, sharers[holder].size());
    for (std::size_t node = 0; node < shares.size(); ++node) {
      HashFiles work{name};
      for (const std::size_t position : shares[node])
        work.files.push_back({files[position].path, files[position].size});
      if (!work.files.empty()) hashes.emplace(sharers[holder][node], std::move(work));
    }
  }
  const auto answers = co_await context_.round(std::move(hashes));
  if (const auto error = context_.first_error(answers)) co_return *error;

  std::map<std::pair<int, std::string>, std::string> computed;
  for (const auto& [agent, done] : answers) {
    for (const auto& file : done.files) computed[{context_.holder_of.at(agent), file.path}] = file.hash;
  }
  for (auto& [holder, files] : listings) {
    for (auto& file : files) file.hash = computed[{holder, file.path}];
  }
  co_return listings;
}

Task<Answers> CheckpointManager::on_holders(Action action, std::vector<std::string> names) {
  Assignments assignments;
  for (const auto& [holder, part] : holders_) {
    if (!names.empty()) assignments.emplace(holder, OnCheckpoints{action, names});
  }
  return context_.round(std::move(assignments));
}

Task<Result<>> CheckpointManager::await_on_others(std::string folder, Listings listings) {
  Assignments waits;
  for (const auto& [agent, holder] : context_.holder_of) {
    if (agent != holder) waits.emplace(agent, AwaitFiles{folder, listings[holder], kVisibilityLimit});
  }
  const auto answers = co_await context_.round(std::move(waits));
  if (const auto error = first_unseen(context_, answers)) co_return *error;
  co_return Done();
}

void CheckpointManager::warn_once(std::string text) {
  if (warnings_.insert(text).second) context_.warn(std::move(text));
}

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

int writer_agent(const CoordinatorContext& context) {
  return context.plan().node_of(context.output().writer_rank).agent;
}

Task<> send_and_forget(CoordinatorContext& context, int agent, FileTask work) {
  co_await context.round(agent, std::move(work));
  co_return Done();
}

}  // namespace

Task<Result<>> CheckpointManager::open() {
  auto inventory = co_await take_leases();
  if (!inventory) co_return inventory.error();
  committed_ = std::move(inventory->committed);
  last_sequence_ = std::max(last_sequence_, inventory->last_sequence);
  if (!context_.is_standalone) {
    // First, since debris may be what fills the disk.
    const bool withdrawn = co_await withdraw(inventory->debris);
    if (withdrawn) co_await erase(inventory->debris);
    const auto shared = co_await prove_sharing();
    if (!shared) co_return shared;
    for (const auto& [agent, holder] : context_.holder_of) history.agents.insert(agent);
  }

  auto damaged = co_await find_newest();
  if (!damaged) co_return damaged.error();
  if (context_.is_standalone) co_return Done();
  damaged->insert(damaged->end(), inventory->damaged.rbegin(), inventory->damaged.rend());
  if (const auto announced = announce_resume(*damaged); !announced) co_return announced;
  co_await tidy(Action::kUnmark, inventory->needlessly_marked);
  co_return Done();
}

// Sets newest_ to the first whole checkpoint in resume order, and returns those that it passed over.
Task<Result<std::vector<Damaged>>> CheckpointManager::find_newest() {
  newest_.reset();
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
  co_return damaged;
}

Result<> CheckpointManager::announce_resume(const std::vector<Damaged>& damaged) {
  const std::string& root = context_.output().directory;
  if (!newest_) {
    if (!damaged.empty()) return refuse_fresh_start(root, damaged);
    if (history.had_checkpoint) return vanished(format("there is no checkpoint in {}", quote(root)));
    return Done();
  }
  if (!damaged.empty()) {
    context_.warn(format("skipping {} in {}{}", count_of(std::ssize(damaged), "damaged checkpoint"), quote(root),
                         list_damage(damaged)));
  }
  resumed_ = in_use_ = newest_->name;
  checked_.insert(resumed_);
  for (auto& sentence : explain_resume(*newest_, committed_)) context_.warn(std::move(sentence));
  const auto adopted = std::ranges::count_if(committed_, [](const Committed& one) { return one.summary.adopted; });
  if (const Retention& rules = context_.output().retention; adopted > 0 && (rules.last || rules.best)) {
    context_.say(
        format("{} will not be pruned: {} leads elsewhere, and another output directory may have put them there",
               count_of(adopted, "older checkpoint"), quote(checkpoint_path(root, ""))));
  }
  context_.say("resuming from " + printable(checkpoint_path(root, resumed_)));
  note_progress();
  return Done();
}

Error CheckpointManager::vanished(const std::string& what) const {
  return {format("{}, though this job {} before it was {}; dlrun will not start from zero", what,
                 history.had_checkpoint ? "had a checkpoint" : "used it",
                 was_requeued_with_checkpoint_ ? "requeued" : "restarted"),
          "put it back if it was moved, and check that its file system is mounted; a new job may start from zero"};
}

void CheckpointManager::note_progress() {
  history.had_checkpoint = true;
  if (!context_.output().slurm_run || std::exchange(has_noted_progress_, true)) return;
  context_.keep(send_and_forget(context_, context_.holder_of.at(writer_agent(context_)), NoteProgress()));
}

Task<Result<Inventory>> CheckpointManager::take_leases() {
  const int writer = writer_agent(context_);
  const OutputOptions& output = context_.output();
  if (output.slurm_run && output.slurm_run->restart_count > 0 && !history.had_checkpoint) {
    const FileTask recall = RecallProgress();
    const auto recalled = co_await context_.round(writer, recall);
    history.had_checkpoint = was_requeued_with_checkpoint_ = recalled.at(writer).had_progress;
  }

  Assignments requests;
  for (const auto& node : context_.plan().nodes) {
    // Where each node has a directory, a node that is new to the job makes its own.
    const bool must_exist = history.agents.contains(node.agent) || (history.had_checkpoint && !output.per_node);
    if (output.per_node || node.agent == writer) requests.emplace(node.agent, TakeLease{must_exist});
  }
  auto answers = co_await context_.round(std::move(requests));
  if (const auto error = context_.first_error(answers)) co_return *error;
  for (const auto& [agent, done] : answers) {
    if (!done.missing) continue;
    co_return vanished(format("the output directory {} is missing on {}", quote(output.directory),
                              context_.node_of_agent(agent).host));
  }

  for (const auto& node : context_.plan().nodes) {
    const int holder = output.per_node ? answers.at(node.agent).owner : writer;
    context_.holder_of[node.agent] = holder;
    holders_.try_emplace(holder, Part{node.node_rank});
  }
  std::vector<Survey> surveys;
  for (auto& [holder, part] : holders_) {
    part.count = static_cast<int>(holders_.size());
    surveys.push_back({context_.node_of_agent(holder).host, part, std::move(answers[holder].found)});
  }
  co_return take_inventory(surveys);
}

Task<Result<>> CheckpointManager::prove_sharing() {
  const std::string owner = attempt_name(context_.job().id, context_.attempt());
  Assignments proofs;
  for (const auto& [agent, holder] : context_.holder_of) {
    if (agent != holder) proofs.emplace(agent, ProveShared{{owner, context_.node_of_agent(holder).host, holder}});
  }
  auto answers = co_await context_.round(std::move(proofs));
  auto error = context_.first_error(answers);
  if (!error) co_return Done();

  // Nodes can fail in different ways, and the user should learn of them all at once.
  std::map<std::string, std::vector<std::string>> hosts_by_problem;
  for (const auto& [agent, done] : answers) {
    if (done.error) hosts_by_problem[done.error->message].push_back(context_.node_of_agent(agent).host);
  }
  error->message =
      format("the output directory {} is not shared and writable on every node", quote(context_.output().directory));
  for (const auto& [problem, hosts] : hosts_by_problem)
    error->message += format("\n  {}: {}", join_briefly(hosts), problem);
  error->hint = "choose a directory on a shared file system, or give each node its own with --output-per-node";
  co_return *error;
}

// Empty if there is none. A node that cannot see a sound checkpoint is an error, as skipping it would lose work.
Task<Result<std::string>> CheckpointManager::find_damage(Committed checkpoint) {
  const std::string& name = checkpoint.name;
  const std::vector<std::string> names{name};
  auto answers = co_await on_holders(Action::kCheck, names);
  if (const auto error = context_.first_error(answers)) co_return error->message;
  Listings listed;
  Listings with_hashes;
  rank_files_ = RankFiles(checkpoint.summary.world_size);
  for (auto& [holder, done] : answers) {
    for (const auto& file : done.files) {
      if (!file.hash.empty() && !context_.is_standalone) with_hashes[holder].push_back(file);
    }
    rank_files_.add(done.files);
    listed[holder] = std::move(done.files);
  }
  const auto seen = co_await await_on_others(checkpoint_path(name), std::move(listed));
  if (!seen) co_return seen.error();

  hashing_ = true;
  const auto hashed = co_await hash(name, with_hashes);
  hashing_ = false;
  if (!hashed) co_return hashed.error().message;
  for (const auto& [holder, files] : with_hashes) {
    for (std::size_t index = 0; index < files.size(); ++index) {
      if (files[index].hash == hashed->at(holder)[index].hash) continue;
      co_return format("{} does not have its recorded hash", quote(files[index].path));
    }
  }
  co_return std::string();
}

namespace {

std::set<std::string> names_in(const Answers& answers) {
  std::set<std::string> names;
  for (const auto& [agent, done] : answers) names.insert(done.names.begin(), done.names.end());
  return names;
}

}  // namespace

// A kill between a commit and its pruning leaves one checkpoint too many, and the disk may have no room for another.
// A script that saves has loaded what it resumes from, so those that the rules no longer keep can go first.
Task<> CheckpointManager::make_room(std::int64_t step) {
  if (!newest_ || step < newest_->summary.step) co_return Done();
  const auto expired = co_await expire(newest_->summary.assessment.run);
  if (!expired.empty()) co_await erase(expired);
  co_return Done();
}

// The ranks wait until the checkpoints are no longer offered, but not until their files have gone.
Task<> CheckpointManager::prune(std::string run) {
  co_await release_resumed();
  const auto expired = co_await expire(std::move(run));
  context_.keep(erase(expired));
  co_return Done();
}

// Weights may be mapped into memory rather than read, and on NFS a file that another node removes is gone for all.
Task<> CheckpointManager::release_resumed() {
  const auto expired = choose_expired(committed_, context_.output().retention, "");
  if (std::ranges::find(expired, in_use_) == expired.end()) co_return Done();
  Assignments searches;
  for (const auto& [agent, holder] : context_.holder_of)
    searches.emplace(agent, OnCheckpoints{Action::kFindUse, {in_use_}});
  const auto answers = co_await context_.round(std::move(searches));
  if (!context_.first_error(answers) && names_in(answers).empty()) in_use_.clear();
  co_return Done();
}

// Withdraws those of `run` that no rule keeps, and returns their names.
//
// An older checkpoint goes only in favour of those known to be whole. Each check may change which are kept, and another
// commit may come while it is under way, so the choice is made anew after each.
Task<std::vector<std::string>> CheckpointManager::expire(std::string run) {
  const std::vector<std::string> none;
  std::vector<std::string> expired;
  std::vector<Committed> counted;
  while (true) {
    counted = committed_;
    std::erase_if(counted, [&](const Committed& checkpoint) {
      return checkpoint.summary.assessment.run != run || still_written_.contains(checkpoint.name) ||
             unannounced_.contains(checkpoint.name);
    });
    expired = choose_expired(counted, context_.output().retention, in_use_);
    if (expired.empty()) co_return none;

    std::set<std::string> unchecked;
    for (const auto& checkpoint : counted) {
      if (!checked_.contains(checkpoint.name)) unchecked.insert(checkpoint.name);
    }
    for (const auto& name : expired) unchecked.erase(name);
    if (unchecked.empty()) break;
    for (const auto& name : unchecked) {
      const bool answered = co_await check_kept(name);
      if (!answered) co_return none;
    }
  }

  OnCheckpoints marking{Action::kMark, expired};
  const std::set<std::string> going(expired.begin(), expired.end());
  std::erase_if(committed_, [&](const Committed& checkpoint) { return going.contains(checkpoint.name); });
  for (const auto& checkpoint : committed_) {
    if (checkpoint.summary.assessment.run == run) marking.kept.push_back(checkpoint.name);
  }
  Assignments markings;
  for (const auto& [holder, part] : holders_) markings.emplace(holder, marking);
  const auto answers = co_await context_.round(std::move(markings));
  if (!succeeded(answers, "an old checkpoint stays until the next run")) co_return none;
  for (const auto& [holder, done] : answers) {
    for (const Found& needed : done.found) {
      if (std::erase(expired, needed.name) == 0) continue;
      warn_once(format("checkpoint {} stays: {}", needed.name, needed.problem));
      committed_.push_back(*std::ranges::find(counted, needed.name, &Committed::name));
    }
  }
  const bool withdrawn = co_await withdraw(expired);
  if (!withdrawn) co_return none;
  co_return expired;
}

// Sizes only, since the ranks are waiting. False if the job is ending.
Task<bool> CheckpointManager::check_kept(std::string name) {
  const std::vector<std::string> names{name};
  const auto answers = co_await on_holders(Action::kCheck, names);
  if (CoordinatorContext::any_declined(answers)) co_return false;
  checked_.insert(name);
  const auto damage = context_.first_error(answers);
  if (damage && std::erase_if(committed_, [&](const Committed& checkpoint) { return checkpoint.name == name; }) > 0) {
    context_.warn(
        format("checkpoint {} is damaged, so retention neither counts nor removes it: {}", name, damage->message));
  }
  co_return true;
}

Task<> CheckpointManager::remove(std::vector<std::string> names) {
  const bool withdrawn = co_await withdraw(names);
  if (withdrawn) context_.keep(erase(names));
  co_return Done();
}

Task<bool> CheckpointManager::withdraw(std::vector<std::string> names) {
  const auto answers = co_await on_holders(Action::kWithdraw, std::move(names));
  co_return succeeded(answers, "a checkpoint could not be removed");
}

Task<> CheckpointManager::erase(std::vector<std::string> names) {
  for (const auto& name : std::exchange(leftovers_, {})) names.push_back(name);
  const auto answers = co_await on_holders(Action::kErase, std::move(names));
  succeeded(answers, "cannot tidy the checkpoints");
  leftovers_.merge(names_in(answers));
  co_return Done();
}

// For steps that the next run makes up for if they fail.
Task<> CheckpointManager::tidy(Action action, std::vector<std::string> names) {
  const auto answers = co_await on_holders(action, std::move(names));
  succeeded(answers, "cannot tidy the checkpoints");
  co_return Done();
}

// A node that has shut down is no news to the user.
bool CheckpointManager::succeeded(Answers answers, std::string_view warning) {
  const bool declined = std::erase_if(answers, [](const auto& answer) { return answer.second.declined; }) > 0;
  const auto error = context_.first_error(answers);
  if (error) warn_once(format("{}: {}", warning, error->message));
  return !error && !declined;
}

}  // namespace dlrun
