// The part of Archive that removes checkpoints.

#include "base/format.hpp"
#include "coordinator/archive.hpp"

namespace dlrun {

// An older checkpoint goes only in favour of those known to be sound. Each check may change which are kept, and another
// commit may come while it is under way, so the choice is made anew after each.
Task<> Archive::prune() {
  std::vector<std::string> expired;
  while (true) {
    std::vector<Committed> counted = committed_;
    std::erase_if(counted, [&](const Committed& checkpoint) {
      return still_written_.contains(checkpoint.name) || unannounced_.contains(checkpoint.name);
    });
    expired = choose_expired(counted, desk_.output().retention, resumed_);
    if (expired.empty()) co_return Done();

    std::set<std::string> unchecked;
    for (const auto& checkpoint : counted) {
      if (!checked_.contains(checkpoint.name)) unchecked.insert(checkpoint.name);
    }
    for (const auto& name : expired) unchecked.erase(name);
    if (unchecked.empty()) break;
    for (const auto& name : unchecked) {
      const bool answered = co_await check_kept(name);
      if (!answered) co_return Done();
    }
  }

  const std::set<std::string> doomed(expired.begin(), expired.end());
  std::erase_if(committed_, [&](const Committed& checkpoint) { return doomed.contains(checkpoint.name); });
  const auto answers = co_await on_keepers(Action::kMark, expired);
  if (succeeded(answers, "an old checkpoint stays until the next run")) co_await remove(expired);
  co_return Done();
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

// The ranks wait until the checkpoints are no longer offered, but not until their files have gone.
Task<> Archive::remove(std::vector<std::string> names) {
  const bool withdrawn = co_await withdraw(names);
  if (withdrawn) desk_.keep(tidy(Action::kErase, names));
  co_return Done();
}

Task<bool> Archive::withdraw(std::vector<std::string> names) {
  const auto answers = co_await on_keepers(Action::kWithdraw, std::move(names));
  co_return succeeded(answers, "a checkpoint could not be removed");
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
