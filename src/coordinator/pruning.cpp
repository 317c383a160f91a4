// The part of Archive that removes checkpoints.

#include <algorithm>

#include "base/format.hpp"
#include "coordinator/archive.hpp"

namespace dlrun {
namespace {

std::set<std::string> names_in(const Desk::Answers& answers) {
  std::set<std::string> names;
  for (const auto& [agent, done] : answers) names.insert(done.names.begin(), done.names.end());
  return names;
}

}  // namespace

// A kill between a commit and its pruning leaves one checkpoint too many, and the disk may have no room for another.
// A script that saves has loaded what it resumes from, so those that the rules no longer keep can go first.
Task<> Archive::make_room(std::int64_t step) {
  if (!newest_ || step < newest_->summary.step) co_return Done();
  const auto expired = co_await expire(newest_->summary.assessment.run);
  if (!expired.empty()) co_await erase(expired);
  co_return Done();
}

// The ranks wait until the checkpoints are no longer offered, but not until their files have gone.
Task<> Archive::prune(std::string run) {
  co_await release_resumed();
  const auto expired = co_await expire(std::move(run));
  desk_.keep(erase(expired));
  co_return Done();
}

// Weights may be mapped into memory rather than read, and on NFS a file that another node removes is gone for all.
Task<> Archive::release_resumed() {
  const auto expired = choose_expired(committed_, desk_.output().retention, "");
  if (std::ranges::find(expired, in_use_) == expired.end()) co_return Done();
  Desk::Assignments searches;
  for (const auto& [agent, keeper] : desk_.keeper_of)
    searches.emplace(agent, OnCheckpoints{Action::kFindUse, {in_use_}});
  const auto answers = co_await desk_.round(std::move(searches));
  if (!desk_.first_error(answers) && names_in(answers).empty()) in_use_.clear();
  co_return Done();
}

// Withdraws those of `run` that no rule keeps, and returns their names.
//
// An older checkpoint goes only in favour of those known to be whole. Each check may change which are kept, and another
// commit may come while it is under way, so the choice is made anew after each.
Task<std::vector<std::string>> Archive::expire(std::string run) {
  const std::vector<std::string> none;
  std::vector<std::string> expired;
  std::vector<Committed> counted;
  while (true) {
    counted = committed_;
    std::erase_if(counted, [&](const Committed& checkpoint) {
      return checkpoint.summary.assessment.run != run || still_written_.contains(checkpoint.name) ||
             unannounced_.contains(checkpoint.name);
    });
    expired = choose_expired(counted, desk_.output().retention, in_use_);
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
  const std::set<std::string> doomed(expired.begin(), expired.end());
  std::erase_if(committed_, [&](const Committed& checkpoint) { return doomed.contains(checkpoint.name); });
  for (const auto& checkpoint : committed_) {
    if (checkpoint.summary.assessment.run == run) marking.kept.push_back(checkpoint.name);
  }
  Desk::Assignments markings;
  for (const auto& [keeper, part] : keepers_) markings.emplace(keeper, marking);
  const auto answers = co_await desk_.round(std::move(markings));
  if (!succeeded(answers, "an old checkpoint stays until the next run")) co_return none;
  for (const auto& [keeper, done] : answers) {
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
Task<bool> Archive::check_kept(std::string name) {
  const std::vector<std::string> names{name};
  const auto answers = co_await on_keepers(Action::kCheck, names);
  if (Desk::any_declined(answers)) co_return false;
  checked_.insert(name);
  const auto damage = desk_.first_error(answers);
  if (damage && std::erase_if(committed_, [&](const Committed& checkpoint) { return checkpoint.name == name; }) > 0) {
    desk_.warn(
        format("checkpoint {} is damaged, so retention neither counts nor removes it: {}", name, damage->message));
  }
  co_return true;
}

Task<> Archive::remove(std::vector<std::string> names) {
  const bool withdrawn = co_await withdraw(names);
  if (withdrawn) desk_.keep(erase(names));
  co_return Done();
}

Task<bool> Archive::withdraw(std::vector<std::string> names) {
  const auto answers = co_await on_keepers(Action::kWithdraw, std::move(names));
  co_return succeeded(answers, "a checkpoint could not be removed");
}

Task<> Archive::erase(std::vector<std::string> names) {
  for (const auto& name : std::exchange(leftovers_, {})) names.push_back(name);
  const auto answers = co_await on_keepers(Action::kErase, std::move(names));
  succeeded(answers, "cannot tidy the checkpoints");
  leftovers_.merge(names_in(answers));
  co_return Done();
}

// For steps that the next run makes up for if they fail.
Task<> Archive::tidy(Action action, std::vector<std::string> names) {
  const auto answers = co_await on_keepers(action, std::move(names));
  succeeded(answers, "cannot tidy the checkpoints");
  co_return Done();
}

// A node that has shut down is no news to the user.
bool Archive::succeeded(Desk::Answers answers, std::string_view warning) {
  const bool declined = std::erase_if(answers, [](const auto& answer) { return answer.second.declined; }) > 0;
  const auto error = desk_.first_error(answers);
  if (error) warn_once(format("{}: {}", warning, error->message));
  return !error && !declined;
}

}  // namespace dlrun
