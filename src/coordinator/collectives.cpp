#include "coordinator/collectives.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

void Collectives::arrive(const Caller& caller, Arrival arrival) {
  const Key key{std::move(arrival.kind), std::move(arrival.name)};
  if (!context_.exited_ranks.empty()) return context_.refuse({caller}, cannot_end(key));
  Collective& collective = collectives_.try_emplace(key, Collective{arrival.root}).first->second;
  if (collective.ranks.contains(caller.rank)) {
    return context_.refuse({caller}, {"conflict", format("rank {} is in {} already, from another thread or process",
                                                         caller.rank, describe(key))});
  }
  if (collective.root != arrival.root) {
    const Refusal refusal{"conflict",
                          format("{}: rank {} names root {}, but rank {} names root {}", describe(key), caller.rank,
                                 arrival.root.value_or(0), *collective.ranks.begin(), collective.root.value_or(0))};
    context_.refuse({caller}, refusal);
    return context_.refuse(take_waiters(key), refusal);
  }

  const bool is_gather = key.first == "gather";
  if (is_gather) {
    collective.parts[caller.rank] = std::move(arrival.payload.front());
  } else if (arrival.root == caller.rank) {
    collective.payload = std::move(arrival.payload);
  }
  collective.ranks.insert(caller.rank);
  collective.missing.erase(caller.rank);
  collective.waiters.try_emplace(caller, context_, arrival.timeout,
                                 [this, caller, timeout = arrival.timeout] { time_out(caller, timeout.value_or(0)); });
  key_of_.emplace(caller, key);
  if (std::ssize(collective.ranks) < context_.plan().world_size) return;
  if (is_gather) return deliver_parts(key);

  Fields payload = std::move(collective.payload);
  if (visibility_.is_settled()) return context_.reply(take_waiters(key), std::move(payload));
  context_.keep(release_when_seen(key, std::move(payload)));
}

void Collectives::hang_up(const Caller& caller) {
  const auto entry = key_of_.extract(caller);
  if (!entry) return;
  if (const auto held = held_.extract(caller)) {
    held.mapped()->erase(caller);
    return;
  }
  Collective& collective = collectives_.at(entry.mapped());
  collective.ranks.erase(caller.rank);
  if (!collective.timed_out.empty() && !collective.timed_out.contains(caller.rank))
    collective.missing.insert(caller.rank);
  collective.parts.erase(caller.rank);
  collective.waiters.erase(caller);
  if (collective.ranks.empty()) collectives_.erase(entry.mapped());
}

void Collectives::on_rank_exit() {
  while (!collectives_.empty()) {
    const Key key = collectives_.begin()->first;
    context_.refuse(take_waiters(key), cannot_end(key));
  }
}

void Collectives::list_waits(std::vector<Wait>& waits) const {
  for (const auto& [key, collective] : collectives_) {
    const auto& arrived = collective.ranks;
    waits.push_back({describe(key), ranks_of(collective.waiters),
                     context_.ranks_where([&](int rank) { return !arrived.contains(rank); })});
  }
}

std::string Collectives::describe(const Key& key) { return format("{} {}", key.first, quote(key.second)); }

Refusal Collectives::cannot_end(const Key& key) const {
  const auto& exited = context_.exited_ranks;
  return {"rank-gone",
          format("{} cannot end: {} {} exited", describe(key), describe_many_ranks(exited),
                 exited.size() == 1 ? "has" : "have"),
          1, context_.first_to_exit};
}

// Ranks that came and timed out earlier are not named as missing.
void Collectives::time_out(const Caller& caller, Milliseconds timeout) {
  const Key key = key_of_.at(caller);
  if (held_.contains(caller)) {
    context_.refuse({caller}, {"timeout", format("{} timed out after {}: waiting for the file system on {}",
                                                 describe(key), describe_duration(timeout), context_.busy_hosts())});
    return hang_up(caller);
  }
  Collective& collective = collectives_.at(key);
  std::set<int>& missing = collective.missing;
  std::set<int>& left = collective.timed_out;
  if (left.empty()) {
    const auto absent = context_.ranks_where([&](int rank) { return !collective.ranks.contains(rank); });
    missing = {absent.begin(), absent.end()};
  }
  left.insert(caller.rank);
  context_.refuse({caller},
                  {"timeout", format("{} timed out after {}: {}", describe(key), describe_duration(timeout),
                                     missing.empty() ? describe_many_ranks(left) + " gave up before all had arrived"
                                                     : describe_many_ranks(missing) + " did not arrive")});
  hang_up(caller);
}

std::vector<Caller> Collectives::take_waiters(const Key& key) {
  auto callers = take_callers(collectives_.extract(key).mapped().waiters);
  for (const auto& caller : callers) key_of_.erase(caller);
  return callers;
}

// Only the root gets the parts, so the cost grows with the ranks and not with their square.
void Collectives::deliver_parts(const Key& key) {
  Collective& collective = collectives_.at(key);
  const int root = collective.root.value_or(0);
  Fields parts;
  for (auto& [rank, part] : collective.parts) parts.push_back(std::move(part));
  std::string packed = encode_fields(parts);
  auto callers = take_waiters(key);
  if (packed.size() > kMaxPayloadSize) {
    return context_.refuse(callers, {"usage", format("{}: the ranks' data together is over the limit of {} bytes",
                                                     describe(key), kMaxPayloadSize)});
  }
  const auto receiver = std::ranges::find(callers, root, &Caller::rank);
  context_.reply({*receiver}, {std::move(packed)});
  callers.erase(receiver);
  context_.reply(callers, {""});
}

Task<> Collectives::release_when_seen(Key key, Fields payload) {
  const auto waiters = std::make_shared<Waiters>(std::move(collectives_.extract(key).mapped().waiters));
  for (const auto& [caller, alarm] : *waiters) held_.emplace(caller, waiters);
  const auto seen = co_await visibility_.settle(std::nullopt);
  const auto callers = take_callers(*waiters);
  for (const auto& caller : callers) hang_up(caller);
  if (seen) {
    context_.reply(callers, std::move(payload));
  } else {
    context_.refuse(callers, io_refusal(seen.error()));
  }
  co_return Done();
}

}  // namespace dlrun
