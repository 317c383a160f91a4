// The part of Archive that runs before any worker starts.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "coordinator/archive.hpp"
#include "output/names.hpp"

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

}  // namespace

Task<Result<>> Archive::open() {
  auto inventory = co_await claim();
  if (!inventory) co_return inventory.error();
  // First, since debris may be what fills the disk.
  const bool withdrawn = co_await withdraw(inventory->debris);
  if (withdrawn) co_await tidy(Action::kErase, inventory->debris);
  const auto shared = co_await prove_sharing();
  if (!shared) co_return shared;

  committed_ = std::move(inventory->committed);
  last_sequence_ = inventory->last_sequence;
  std::vector<Damaged> damaged;
  while (!committed_.empty() && resumed_.empty()) {
    const std::string name = committed_.back().name;
    const auto damage = co_await find_damage(name);
    if (!damage) co_return damage.error();
    if (damage->empty()) {
      resumed_ = name;
      checked_.insert(name);
    } else {
      damaged.push_back({name, *damage});
      committed_.pop_back();  // So retention neither counts it nor removes it.
    }
  }
  damaged.insert(damaged.end(), inventory->damaged.rbegin(), inventory->damaged.rend());

  const std::string& root = desk_.output().directory;
  if (resumed_.empty() && !damaged.empty()) co_return refuse_fresh_start(root, damaged);
  if (!damaged.empty()) {
    desk_.warn(format("skipping {} in {}{}", count_of(std::ssize(damaged), "damaged checkpoint"), quote(root),
                      list_damage(damaged)));
  }
  if (!resumed_.empty()) desk_.say("resuming from " + printable(checkpoint_path(root, resumed_)));
  co_await tidy(Action::kUnmark, inventory->needlessly_marked);
  co_return Done();
}

Task<Result<Inventory>> Archive::claim() {
  const int writer = desk_.plan().node_of(desk_.output().writer_rank).agent;
  Desk::Assignments claims;
  for (const auto& node : desk_.plan().nodes) {
    if (desk_.output().per_node || node.agent == writer) claims.emplace(node.agent, TakeClaim());
  }
  auto answers = co_await desk_.round(std::move(claims));
  if (const auto error = desk_.first_error(answers)) co_return *error;

  for (const auto& node : desk_.plan().nodes) {
    const int keeper = desk_.output().per_node ? answers.at(node.agent).owner : writer;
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
Task<Result<std::string>> Archive::find_damage(std::string name) {
  const std::vector<std::string> names{name};
  auto answers = co_await on_keepers(Action::kCheck, names);
  if (const auto error = desk_.first_error(answers)) co_return error->message;
  Listings listed;
  Listings with_hashes;
  for (auto& [keeper, done] : answers) {
    for (const auto& file : done.files) {
      if (!file.hash.empty()) with_hashes[keeper].push_back(file);
    }
    has_files_ = has_files_ || !done.files.empty();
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
