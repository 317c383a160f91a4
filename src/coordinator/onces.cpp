#include "coordinator/onces.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

void Onces::begin(const Caller& caller, const Key& key, Timeout timeout) {
  const auto [entry, is_new] = onces_.try_emplace(key);
  Once& once = entry->second;
  once.waiters.try_emplace(caller, context_, timeout,
                           [this, caller, timeout] { time_out(caller, timeout.value_or(0)); });
  key_of_.emplace(caller, key);
  if (is_new) return context_.keep(choose_runner(key, caller.agent));
  if (once.outcome.index() != 0) end(once, std::move(once.outcome));
}

bool Onces::holds(const Caller& caller) const {
  const auto found = key_of_.find(caller);
  return found != key_of_.end() && onces_.at(found->second).runner == caller;
}

void Onces::commit(const Caller& caller, Payload result) {
  Key key = std::move(key_of_.extract(caller).mapped());
  onces_.at(key).runner.reset();
  context_.keep(deliver(std::move(key), caller, std::move(result)));
}

void Onces::abort(const Caller& caller, const std::string& reason, int status) {
  const Key key = key_of_.extract(caller).mapped();
  end(onces_.at(key),
      Refusal{"failed",
              format("once {} failed in {}: {}", quote(key.name), context_.describe_rank(caller.rank), reason), status,
              caller.rank});
  context_.reply({caller});
}

void Onces::hang_up(const Caller& caller) {
  const auto entry = key_of_.extract(caller);
  if (!entry) return;
  Once& once = onces_.at(entry.mapped());
  once.waiters.erase(caller);
  if (once.runner != caller) return;
  end(once, Refusal{"rank-gone",
                    format("once {} cannot end: its runner, {}, died or was interrupted", quote(entry.mapped().name),
                           context_.describe_rank(caller.rank)),
                    1, caller.rank});
}

void Onces::list_waits(std::vector<Wait>& waits) const {
  for (const auto& [key, once] : onces_) {
    if (!once.runner || once.waiters.empty()) continue;
    waits.push_back({"once " + quote(key.name), ranks_of(once.waiters), {once.runner->rank}});
  }
}

void Onces::inherit_finished(const Onces& other) {
  for (const auto& [key, once] : other.onces_) {
    if (once.outcome.index() != 0) onces_[key].outcome = once.outcome;
  }
}

Task<> Onces::choose_runner(Key key, int agent) {
  Once& once = onces_.at(key);
  if (!key.memo_key.empty()) {
    const Recall recall{memo_key(key)};
    auto answers = co_await context_.round(memo_agent(key, agent), recall);
    if (const auto error = context_.first_error(answers)) end(once, io_refusal(*error));
    if (auto& memo = answers.begin()->second.memo) end(once, std::move(*memo));
    if (once.outcome.index() != 0) co_return Done();
  }
  if (once.waiters.empty()) {
    onces_.erase(key);
    co_return Done();
  }
  once.runner = once.waiters.extract(once.waiters.begin()).key();
  once.began = context_.now();
  context_.reply({*once.runner}, {"run"});
  co_return Done();
}

// The work's files must be durable before the memo that vouches for them.
Task<> Onces::deliver(Key key, Caller runner, Payload result) {
  if (!key.memo_key.empty()) {
    const FileTask flush = FlushAll();
    auto answers = co_await context_.round(runner.agent, flush);
    const Remember remember{memo_key(key), result};
    if (!context_.first_error(answers)) answers = co_await context_.round(memo_agent(key, runner.agent), remember);
    if (const auto error = context_.first_error(answers)) {
      context_.warn(format("once {} will run again after a restart: {}", quote(key.name), error->message));
    }
  }
  context_.reply({runner});
  Result<> seen = Done();
  const VisibilityTracker::Source source{runner.agent, onces_.at(key).began};
  if (key.agent == kEveryAgent) seen = co_await visibility_.settle(source);
  if (seen) {
    end(onces_.at(key), std::move(result));
  } else {
    end(onces_.at(key), io_refusal(seen.error()));
  }
  co_return Done();
}

void Onces::end(Once& once, std::variant<std::monostate, Payload, Refusal> outcome) {
  once.outcome = std::move(outcome);
  once.runner.reset();
  const auto callers = take_callers(once.waiters);
  for (const auto& caller : callers) key_of_.erase(caller);
  if (const auto* result = std::get_if<Payload>(&once.outcome)) {
    context_.reply(callers, {"done", result->format, result->data});
  } else {
    context_.refuse(callers, std::get<Refusal>(once.outcome));
  }
}

void Onces::time_out(const Caller& caller, Milliseconds timeout) {
  const Key& key = key_of_.at(caller);
  const auto& runner = onces_.at(key).runner;
  context_.refuse({caller},
                  {"timeout", format("once {} timed out after {}: {}", quote(key.name), describe_duration(timeout),
                                     runner ? context_.describe_rank(runner->rank) + " is still running it"
                                            : "waiting for the file system on " + context_.busy_hosts())});
  hang_up(caller);
}

MemoKey Onces::memo_key(const Key& key) const {
  return {key.name, key.memo_key, key.agent == kEveryAgent ? "" : context_.node_of_agent(key.agent).host};
}

// A job-wide memo must be in the same directory next time, whichever rank calls first.
int Onces::memo_agent(const Key& key, int calling_agent) const {
  if (key.agent != kEveryAgent || !context_.output().per_node) return calling_agent;
  return context_.plan().node_of(context_.output().writer_rank).agent;
}

}  // namespace dlrun
