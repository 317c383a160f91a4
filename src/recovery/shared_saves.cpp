#include "recovery/shared_saves.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace dlrun {

void SharedSaves::begin_attempt() {
  open_.clear();
  rounds_.clear();
  exits_.clear();
  has_ended_ = false;
  for (auto& [name, site] : sites_) site.last_targets.clear();
}

void SharedSaves::on_save(const HookCaller& caller, const Request& request, Milliseconds now) {
  const auto& [group, size, member] = request.party;
  const std::string key = format("{} {} {}", group, size, request.site);
  Site& site = sites_[key];
  site.habits.resize(size);
  const bool is_late =
      !open_.contains(key) && site.last_targets.contains(request.target) && !site.last_members.contains(member);
  if (is_late) site.habits[member] = Habit::kTakesPart;

  auto round = open_.contains(key) ? open_.at(key) : nullptr;
  if (!round || round->members.contains(member)) {
    round = std::make_shared<Round>(Round{key, &site, group == kJobGroup, has_ended_, is_late, request.first_wait});
    round->is_late |= open_.contains(key);  // Two threads of one process.
    if (!round->is_late) open_[key] = round;
  }
  rounds_[caller] = round;
  round->members[member] = {caller, request.target};
  round->busy.insert(caller);
  const auto [stage, is_first] = round->stages.try_emplace(request.target);
  if (is_first) outbox_.answer(caller, {"make"});
  if (stage->second) outbox_.answer(caller, {"join", *stage->second});
  advance(round, now);
}

void SharedSaves::on_made(const HookCaller& caller, const std::string& stage) {
  if (!rounds_.contains(caller)) return;
  Round& round = *rounds_.at(caller);
  const auto maker = std::ranges::find_if(round.members, [&](const auto& it) { return it.second.caller == caller; });
  const std::string& target = maker->second.target;
  if (std::exchange(round.stages.at(target), stage) || round.phase == Phase::kTorn) return;
  for (const auto& [place, member] : round.members) {
    if (member.target == target && member.caller != caller) outbox_.answer(member.caller, {"join", stage});
  }
}

void SharedSaves::on_next(const HookCaller& caller, Milliseconds now) {
  const auto round = rounds_.contains(caller) ? rounds_.at(caller) : nullptr;
  if (!round || round->phase == Phase::kTorn) return outbox_.answer(caller, {"torn"});
  round->busy.erase(caller);
  round->idle_since = now;
  advance(round, now);
}

void SharedSaves::on_closed(const HookCaller& caller) {
  if (const auto entry = rounds_.extract(caller)) tear(*entry.mapped());
}

void SharedSaves::on_exit(int rank, bool has_failed, Milliseconds now) {
  exits_[rank] = has_failed;
  on_time(now);
}

void SharedSaves::on_attempt_ended(bool has_failed) {
  has_ended_ = true;
  for (const auto& round : open_rounds()) {
    const auto expected = std::ranges::count_if(round->site->habits, [](Habit it) { return it != Habit::kStaysAway; });
    if (has_failed && std::ssize(round->members) < expected) tear(*round);
  }
}

void SharedSaves::on_time(Milliseconds now) {
  for (const auto& round : open_rounds()) advance(round, now);
}

std::optional<Milliseconds> SharedSaves::deadline() const {
  std::optional<Milliseconds> soonest;
  for (const auto& [key, round] : open_) soonest = sooner(soonest, round->deadline);
  return soonest;
}

std::vector<std::shared_ptr<SharedSaves::Round>> SharedSaves::open_rounds() const {
  std::vector<std::shared_ptr<Round>> rounds;
  for (const auto& [key, round] : open_) rounds.push_back(round);
  return rounds;
}

void SharedSaves::advance(const std::shared_ptr<Round>& round, Milliseconds now) {
  round->deadline.reset();
  while (round->busy.empty() && round->phase != Phase::kTorn) {
    if (round->phase == Phase::kWriting && !has_everyone(*round, now)) return;
    if (round->phase == Phase::kFollowing) {
      for (const auto& [place, member] : round->members) {
        outbox_.answer(member.caller, {"done"});
        rounds_.erase(member.caller);
      }
      return;
    }
    round->phase = static_cast<Phase>(static_cast<int>(round->phase) + 1);
    give_orders(*round);
  }
}

// If so, the round is closed, and the site has learnt from it.
bool SharedSaves::has_everyone(Round& round, Milliseconds now) {
  Site& site = *round.site;
  if (round.is_late) {
    site.last_members.insert(round.members.begin()->first);
    return true;
  }
  std::vector<int> awaited;
  Milliseconds wait = 0;
  for (int member = 0; member < std::ssize(site.habits); ++member) {
    if (round.members.contains(member) || site.habits[member] == Habit::kStaysAway) continue;
    if (round.is_of_job && exits_.contains(member)) {
      if (!exits_.at(member) || round.is_last) continue;
      tear(round);
      return false;
    }
    awaited.push_back(member);
    wait = std::max({wait, round.first_wait, site.habits[member] == Habit::kTakesPart ? long_wait_ : 0});
  }
  if (!awaited.empty() && now < round.idle_since + wait) {
    round.deadline = round.idle_since + wait;
    return false;
  }
  for (const int member : awaited) site.habits[member] = Habit::kStaysAway;
  site.last_targets.clear();
  site.last_members.clear();
  for (const auto& [place, member] : round.members) {
    if (round.members.size() > 1) site.habits[place] = Habit::kTakesPart;
    site.last_targets.insert(member.target);
    site.last_members.insert(place);
  }
  open_.erase(round.key);
  return true;
}

// For each target, the first member on each node flushes. The first of those publishes, and the others follow.
void SharedSaves::give_orders(Round& round) {
  std::set<std::string> targets;
  std::set<std::pair<int, std::string>> places;
  for (const auto& [place, member] : round.members) {
    if (!places.emplace(member.caller.agent, member.target).second) continue;
    const bool publishes = targets.insert(member.target).second;
    if (round.phase != Phase::kFlushing && publishes != (round.phase == Phase::kPublishing)) continue;
    round.busy.insert(member.caller);
    outbox_.answer(member.caller, {round.phase == Phase::kFlushing ? "flush" : publishes ? "publish" : "follow"});
  }
}

// Those that are writing hear of it when they ask.
void SharedSaves::tear(Round& round) {
  if (std::exchange(round.phase, Phase::kTorn) == Phase::kTorn) return;
  for (const auto& [place, member] : round.members) {
    if (!round.busy.contains(member.caller) || !round.stages.at(member.target)) outbox_.answer(member.caller, {"torn"});
  }
  if (const auto open = open_.find(round.key); open != open_.end() && open->second.get() == &round) open_.erase(open);
}

}  // namespace dlrun
