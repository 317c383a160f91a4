#include "coordinator/saves.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"

namespace dlrun {
namespace {

Refusal not_committed(const char* code, std::int64_t step, const std::string& reason,
                      std::optional<int> culprit = std::nullopt) {
  return {code, format("step {} was not committed: {}", step, reason), 1, culprit};
}

}  // namespace

void Saves::begin(const Caller& caller, std::int64_t step, Timeout timeout) {
  // A rank that tries again after a timeout should meet those who never came.
  open_.remove_if(
      [&](const Shared& old) { return old->timed_out && old->step() == step && old->joined.contains(caller.rank); });
  const auto found = std::find_if(open_.begin(), open_.end(), [&](const Shared& other) {
    return other->step() == step && !other->joined.contains(caller.rank);
  });
  const auto& exited = context_.exited_ranks;
  if (found == open_.end() && !exited.empty()) {
    return context_.refuse(
        {caller}, not_committed("rank-gone", step, describe_many_ranks(exited) + " exited", context_.first_to_exit));
  }
  const bool is_new = found == open_.end();
  const Shared save = is_new ? open_.emplace_back(std::make_shared<Save>(Save{checkpoints_.reserve(step)})) : *found;
  save->joined.insert(caller.rank);
  save->last_joined = context_.now();
  wait(save, caller, timeout);
  if (save->failure) return end_failed(save);
  if (is_new) return context_.keep(create(save));
  if (save->stage == Stage::kWriting) hand_out_directory(*save, {caller});
}

void Saves::vote(const Caller& caller, Timeout timeout, const std::vector<Metric>& metrics) {
  const Shared save = save_of_.at(caller);
  save->writers.erase(caller);
  wait(save, caller, timeout);
  if (save->failure) return end_failed(save);

  save->voted.insert(caller.rank);
  const int precedence = caller.rank == context_.output().writer_rank ? -1 : caller.rank;
  for (const auto& [name, value] : metrics) {
    auto& known = save->metrics.try_emplace(name, precedence, value).first->second;
    if (precedence < known.first) known = {precedence, value};
  }
  if (std::ssize(save->voted) < context_.plan().world_size) return detect_disagreement(save, caller.rank);
  open_.remove(save);
  context_.keep(commit(save));
}

void Saves::abort(const Caller& caller, const std::string& reason) {
  leave(caller, "failed", "aborted it: " + reason);
  context_.reply({caller});
}

// A vote stands, even if the rank does not wait for the result.
void Saves::hang_up(const Caller& caller) {
  const auto found = save_of_.find(caller);
  if (found == save_of_.end()) return;
  found->second->waiters.erase(caller);
  if (!found->second->voted.contains(caller.rank))
    return leave(caller, "rank-gone", "died or was interrupted before its vote");
  save_of_.erase(found);
}

void Saves::on_rank_exit(int rank) {
  for (const auto& save : std::list(open_)) {
    if (save->voted.contains(rank)) continue;
    fail(save, not_committed("rank-gone", save->step(), context_.describe_rank(rank) + " exited without voting", rank));
  }
}

void Saves::list_waits(std::vector<Wait>& waits) const {
  for (const auto& save : open_) {
    if (save->failure || save->stage != Stage::kWriting || save->waiters.empty()) continue;
    waits.push_back({format("checkpoint {}", save->step()), ranks_of(save->waiters),
                     context_.ranks_where([&](int rank) { return !save->voted.contains(rank); })});
  }
}

Task<> Saves::create(Shared save) {
  const auto created = co_await checkpoints_.create(save->checkpoint);
  save->stage = Stage::kWriting;
  if (!created) fail(save, not_committed("io", save->step(), io_refusal(created.error()).message));
  if (save->failure) {
    end_failed(save);
  } else {
    hand_out_directory(*save, take_callers(save->waiters));
  }
  co_return Done();
}

Task<> Saves::commit(Shared save) {
  save->stage = Stage::kCommitting;
  for (const auto& [name, given] : save->metrics) save->checkpoint.summary.metrics.push_back({name, given.second});
  const auto committed = co_await checkpoints_.commit(save->checkpoint);
  if (committed) {
    context_.last_commit = {checkpoint_path(context_.output().directory, save->checkpoint.name), save->step(),
                            context_.now() - save->last_joined};
    context_.reply(take_waiters(*save));
  } else {
    context_.refuse(take_waiters(*save), io_refusal(committed.error()));
  }
  co_return Done();
}

void Saves::hand_out_directory(Save& save, const std::vector<Caller>& callers) {
  for (const auto& caller : callers) {
    save.waiters.erase(caller);
    save.writers.insert(caller);
  }
  context_.reply(callers, {checkpoint_path(context_.output().directory, save.checkpoint.name)});
}

void Saves::wait(const Shared& save, const Caller& caller, Timeout timeout) {
  save_of_[caller] = save;
  save->waiters.try_emplace(caller, context_, timeout,
                            [this, caller, timeout] { time_out(caller, timeout.value_or(0)); });
}

void Saves::time_out(const Caller& caller, Milliseconds timeout) {
  const Shared save = save_of_.at(caller);
  const std::string late = format("timed out after {} waiting for ", describe_duration(timeout));
  const std::string file_system = "the file system on " + context_.busy_hosts();
  if (save->stage == Stage::kCommitting) {
    context_.refuse({caller},
                    {"timeout", format("step {} {}{}; it may yet be committed", save->step(), late, file_system)});
    return hang_up(caller);
  }
  const auto missing = context_.ranks_where([&](int rank) { return !save->voted.contains(rank); });
  save->timed_out = true;
  fail(save, not_committed("timeout", save->step(),
                           late + (save->stage == Stage::kCreating ? file_system : describe_ranks(missing))));
}

void Saves::leave(const Caller& caller, const char* code, const std::string& what) {
  const Shared save = save_of_.extract(caller).mapped();
  save->writers.erase(caller);
  fail(save,
       not_committed(code, save->step(), format("{} {}", context_.describe_rank(caller.rank), what), caller.rank));
}

// Two ranks that each wait on a step which the other has not even begun would wait for ever.
void Saves::detect_disagreement(const Shared& save, int rank) {
  for (const auto& other : std::list(open_)) {
    if (other->failure || other->joined.contains(rank)) continue;
    const auto outsider = std::find_if(other->voted.begin(), other->voted.end(),
                                       [&](int voter) { return !save->joined.contains(voter); });
    if (outsider == other->voted.end()) continue;
    const Refusal refusal{"conflict", format("the ranks disagree: rank {} saves step {}, but rank {} saves step {}",
                                             rank, save->step(), *outsider, other->step())};
    fail(other, refusal);
    return fail(save, refusal);
  }
}

void Saves::fail(const Shared& save, Refusal refusal) {
  if (!save->failure) save->failure = std::move(refusal);
  end_failed(save);
}

// The folder stays while any rank may still write to it.
void Saves::end_failed(const Shared& save) {
  if (save->stage == Stage::kWriting && save->writers.empty()) {
    save->stage = Stage::kOver;
    context_.keep(checkpoints_.discard(save->checkpoint.name));
  }
  context_.refuse(take_waiters(*save), *save->failure);
  if (std::ssize(save->joined) == context_.plan().world_size) open_.remove(save);
}

std::vector<Caller> Saves::take_waiters(Save& save) {
  auto callers = take_callers(save.waiters);
  for (const auto& caller : callers) save_of_.erase(caller);
  return callers;
}

}  // namespace dlrun
