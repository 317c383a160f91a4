#include "recovery/trainings.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostCheckpoints = 16;  // Of one call.

// A call that rank 0 makes alone goes on from the whole job's, and the reverse: a job may shrink to one rank.
std::string_view without_rank_0(std::string_view identity) {
  if (identity.ends_with("/0")) identity.remove_suffix(2);
  return identity;
}

}  // namespace

void Trainings::begin_attempt() {
  has_history_ =
      !failed_loads_.empty() || std::ranges::any_of(calls_, [](auto& it) { return !it.checkpoints.empty(); });
  taken_.clear();
  latest_.reset();
  starts_.clear();
  groups_.clear();
  failed_now_.clear();
  with_fallback_.clear();
}

// A script may leave out the calls that it has finished before, so their order alone says little. Where the context
// has changed, as by an edit, only a call that was cut short and has no twin is taken for the same.
std::size_t Trainings::find_call(const Request& request) {
  std::vector<std::size_t> alike;
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    if (without_rank_0(calls_[index].identity) != without_rank_0(request.identity)) continue;
    if (calls_[index].context == request.context && !taken_.contains(index)) return index;
    alike.push_back(index);
  }
  if (alike.size() == 1 && !taken_.contains(alike[0]) && !calls_[alike[0]].has_finished) return alike[0];

  const auto is_left_behind = [&](const TrainingCall& call) {
    return !call.has_finished && newest_of(call) != nullptr && !taken_.contains(&call - calls_.data());
  };
  const auto other = std::ranges::find_if(calls_, is_left_behind);
  const bool has_others_ahead = taken_.size() + 1 < calls_.size();
  if (other != calls_.end() && request.given.empty() && !has_others_ahead) {
    outbox_.warnings.push_back(format(
        "this training begins at step 0: it is not the one that saved '{}', as its folder, model or settings differ",
        printable(newest_of(*other)->path)));
  }
  calls_.push_back({format("{}/{}", job_id_, calls_.size()), request.identity, request.context, request.given});
  return calls_.size() - 1;
}

// In the order of preference. What the script has found by itself in this attempt comes first.
std::vector<TrainingCheckpoint> Trainings::offers_for(const TrainingCall& call, const Request& request) const {
  std::vector<TrainingCheckpoint> offers;
  const auto add = [&](const TrainingCheckpoint& offer) {
    const auto covers = [&](const TrainingCheckpoint& it) { return it.path == offer.path && it.stamp == offer.stamp; };
    if (!offer.path.empty() && std::ranges::none_of(offers, covers)) offers.push_back(offer);
  };
  const bool is_left_to_dlrun = request.given.empty() || request.given == call.began_with;
  const bool has_failed = failed_loads_.contains(request.given);
  if (is_left_to_dlrun) std::ranges::for_each(call.checkpoints, add);
  if (!offers.empty() || has_failed) add({request.given});
  if (!has_failed) return offers;
  for (const auto& path : request.earlier) add({path});
  const auto own = std::ranges::find(call.checkpoints, request.given, &TrainingCheckpoint::path);
  std::for_each(own, call.checkpoints.end(), add);
  return offers;
}

void Trainings::on_train(const HookCaller& caller, const Request& request) {
  std::optional<std::size_t> call;
  if (request.party.member == 0) {
    latest_ = call = find_call(request);
    taken_.insert(*call);
    own_.insert(*call);
    calls_[*call].context = request.context;
    has_changed_ |= !calls_[*call].checkpoints.empty();
  }
  // So a first attempt has no rank wait for another.
  if (!has_history_) return outbox_.answer(caller, {call ? calls_[*call].id : "", "0", ""});

  Start& start = starts_[request.party.group];
  start.members.push_back(caller);
  start.size = request.party.size;
  if (call) {
    start.call = call;
    start.given = request.given;
    start.offers = offers_for(calls_[*call], request);
    start.usable.assign(start.offers.size(), '1');
  }
  if (!start.call) return;
  const TrainingCall& known = calls_[*start.call];
  Fields answer{known.id, known.has_finished ? "1" : "0", known.result};
  for (const auto& offer : start.offers) answer.insert(answer.end(), {offer.path, offer.stamp});
  for (; start.offered < start.members.size(); ++start.offered) {
    outbox_.answer(start.members[start.offered], answer);
    if (!start.offers.empty()) groups_[start.members[start.offered]] = request.party.group;
  }
  if (start.offers.empty() && std::ssize(start.members) == start.size) starts_.erase(request.party.group);
}

void Trainings::on_usable(const HookCaller& caller, const std::string& digits) {
  const auto group = groups_.extract(caller);
  if (!group) return outbox_.answer(caller, {""});
  Start& start = starts_.at(group.mapped());
  for (std::size_t index = 0; index < start.usable.size(); ++index) {
    if (index >= digits.size() || digits[index] != '1') start.usable[index] = '0';
  }
  if (++start.verdicts == start.size) choose(starts_.extract(group.mapped()).mapped());
}

// One that cannot be loaded is still better than step 0, from which the script would save over it.
void Trainings::choose(const Start& start) {
  std::vector<std::string> usable;
  for (std::size_t index = 0; index < start.offers.size(); ++index) {
    const std::string& path = start.offers[index].path;
    if (start.usable[index] == '1' && std::ranges::count(usable, path) == 0) usable.push_back(path);
  }
  const auto loadable = std::ranges::find_if(usable, [&](const auto& path) { return !is_unloadable(path); });
  const std::string chosen = loadable != usable.end() ? *loadable : usable.empty() ? "" : usable.front();
  if (loadable != usable.end() && loadable + 1 != usable.end()) with_fallback_.insert(chosen);
  for (const auto& member : start.members) outbox_.answer(member, {chosen});

  const TrainingCheckpoint* newest = newest_of(calls_[start.call.value()]);
  const bool was_offered =
      newest != nullptr && std::ranges::count(start.offers, newest->path, &TrainingCheckpoint::path) > 0;
  const std::string& start_at = chosen.empty() ? start.given : chosen;
  const bool has_newer = !usable.empty() && usable.front() == start.offers.front().path;
  if (was_offered && !has_newer && std::ranges::count(usable, newest->path) == 0) {
    outbox_.warnings.push_back(
        format("cannot resume from '{}': it has been removed, replaced, or lost with a node; beginning {}",
               printable(newest->path), start_at.empty() ? "at step 0" : format("from '{}'", printable(start_at))));
  } else if (!usable.empty() && chosen != usable.front()) {
    outbox_.warnings.push_back(
        format("'{}' has failed to load twice; falling back to '{}'", printable(usable.front()), printable(chosen)));
  } else if (!chosen.empty() && chosen != start.given) {
    outbox_.notices.push_back(format("resuming from '{}'", printable(chosen)));
  }
}

// An entry for the same path stays until the rename is known to have happened.
void Trainings::on_resumable(const std::string& id, TrainingCheckpoint checkpoint) {
  TrainingCall* call = call_with(id);
  if (call == nullptr || checkpoint.stamp.empty()) return;
  unnamed_.insert(checkpoint.stamp);
  call->checkpoints.insert(call->checkpoints.begin(), std::move(checkpoint));
  if (call->checkpoints.size() > kMostCheckpoints) call->checkpoints.pop_back();
  has_changed_ = true;
}

void Trainings::on_saved(const std::string& path) {
  failed_loads_.erase(path);
  for (TrainingCall& call : calls_) {
    const auto first = std::ranges::find(call.checkpoints, path, &TrainingCheckpoint::path);
    if (first == call.checkpoints.end() || unnamed_.erase(first->stamp) == 0) continue;
    const auto is_older = [&](const TrainingCheckpoint& it) { return it.path == path; };
    call.checkpoints.erase(std::remove_if(first + 1, call.checkpoints.end(), is_older), call.checkpoints.end());
  }
}

void Trainings::on_result(const std::string& id, const std::string& result) {
  if (TrainingCall* call = call_with(id)) call->result = result;
}

void Trainings::on_trained(const std::string& id) {
  if (TrainingCall* call = call_with(id); call != nullptr && !std::exchange(call->has_finished, true))
    has_changed_ |= !call->checkpoints.empty();
}

bool Trainings::note_failed_load(const std::string& path) {
  if (failed_now_.insert(path).second) ++failed_loads_[path];
  return is_unloadable(path);
}

void Trainings::excuse_failed_load(const std::string& path) {
  if (failed_now_.erase(path) > 0) --failed_loads_[path];
}

bool Trainings::is_unloadable(const std::string& path) const {
  return failed_loads_.contains(path) && failed_loads_.at(path) >= 2;
}

bool Trainings::will_fall_back() const {
  return std::ranges::any_of(failed_now_,
                             [&](auto& path) { return is_unloadable(path) && with_fallback_.contains(path); });
}

const TrainingCheckpoint* Trainings::newest_of(const TrainingCall& call) const {
  const auto newest = std::ranges::find_if(
      call.checkpoints, [&](const auto& it) { return !unnamed_.contains(it.stamp) && !is_unloadable(it.path); });
  return newest == call.checkpoints.end() ? nullptr : &*newest;
}

TrainingCall* Trainings::call_with(const std::string& id) {
  const auto call = std::ranges::find(calls_, id, &TrainingCall::id);
  return call == calls_.end() ? nullptr : &*call;
}

std::vector<TrainingCall> Trainings::own_calls() const {
  std::vector<TrainingCall> calls;
  for (const std::size_t index : own_) calls.push_back(calls_[index]);
  return calls;
}

std::vector<std::string> Trainings::failed_loads() const {
  std::vector<std::string> paths;
  for (const auto& [path, count] : failed_loads_) paths.insert(paths.end(), count, path);
  return paths;
}

void Trainings::recall(std::vector<TrainingCall> calls, const std::vector<std::string>& failed_loads) {
  calls_ = std::move(calls);
  for (const auto& path : failed_loads) ++failed_loads_[path];
}

}  // namespace dlrun
