#include "coordinator/gatherings.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

void Gatherings::arrive(const Caller& caller, Arrival arrival) {
  const Key key{std::move(arrival.kind), std::move(arrival.name)};
  if (!desk_.exited_ranks.empty()) return desk_.refuse({caller}, cannot_end(key));
  Gathering& gathering = gatherings_.try_emplace(key, Gathering{arrival.root}).first->second;
  if (gathering.ranks.contains(caller.rank)) {
    return desk_.refuse({caller}, {"conflict", format("rank {} is in {} already, from another thread or process",
                                                      caller.rank, describe(key))});
  }
  if (gathering.root != arrival.root) {
    const Refusal refusal{"conflict",
                          format("{}: rank {} names root {}, but rank {} names root {}", describe(key), caller.rank,
                                 arrival.root.value_or(0), *gathering.ranks.begin(), gathering.root.value_or(0))};
    desk_.refuse({caller}, refusal);
    return desk_.refuse(dissolve(key), refusal);
  }

  const bool is_gather = key.first == "gather";
  if (is_gather) {
    gathering.parts[caller.rank] = std::move(arrival.payload.front());
  } else if (arrival.root == caller.rank) {
    gathering.payload = std::move(arrival.payload);
  }
  gathering.ranks.insert(caller.rank);
  gathering.missing.erase(caller.rank);
  gathering.waiters.try_emplace(caller, desk_, arrival.timeout,
                                [this, caller, timeout = arrival.timeout] { time_out(caller, timeout.value_or(0)); });
  key_of_.emplace(caller, key);
  if (std::ssize(gathering.ranks) < desk_.plan().world_size) return;
  if (is_gather) return deliver_parts(key);

  Fields payload = std::move(gathering.payload);
  if (sightings_.is_settled()) return desk_.reply(dissolve(key), std::move(payload));
  desk_.keep(release_when_seen(key, std::move(payload)));
}

void Gatherings::hang_up(const Caller& caller) {
  const auto entry = key_of_.extract(caller);
  if (!entry) return;
  if (const auto held = held_.extract(caller)) {
    held.mapped()->erase(caller);
    return;
  }
  Gathering& gathering = gatherings_.at(entry.mapped());
  gathering.ranks.erase(caller.rank);
  if (!gathering.timed_out.empty() && !gathering.timed_out.contains(caller.rank)) gathering.missing.insert(caller.rank);
  gathering.parts.erase(caller.rank);
  gathering.waiters.erase(caller);
  if (gathering.ranks.empty()) gatherings_.erase(entry.mapped());
}

void Gatherings::on_rank_exit() {
  while (!gatherings_.empty()) {
    const Key key = gatherings_.begin()->first;
    desk_.refuse(dissolve(key), cannot_end(key));
  }
}

void Gatherings::list_waits(std::vector<Wait>& waits) const {
  for (const auto& [key, gathering] : gatherings_) {
    const auto& arrived = gathering.ranks;
    waits.push_back({describe(key), ranks_of(gathering.waiters),
                     desk_.ranks_where([&](int rank) { return !arrived.contains(rank); })});
  }
}

std::string Gatherings::describe(const Key& key) { return format("{} {}", key.first, quote(key.second)); }

Refusal Gatherings::cannot_end(const Key& key) const {
  const auto& exited = desk_.exited_ranks;
  return {
      "rank-gone",
      format("{} cannot end: {} {} exited", describe(key), describe_crowd(exited), exited.size() == 1 ? "has" : "have"),
      1, desk_.first_to_exit};
}

// Ranks that came and timed out earlier are not named as missing.
void Gatherings::time_out(const Caller& caller, Milliseconds timeout) {
  const Key key = key_of_.at(caller);
  if (held_.contains(caller)) {
    desk_.refuse({caller}, {"timeout", format("{} timed out after {}: waiting for the file system on {}", describe(key),
                                              describe_duration(timeout), desk_.busy_hosts())});
    return hang_up(caller);
  }
  Gathering& gathering = gatherings_.at(key);
  std::set<int>& missing = gathering.missing;
  std::set<int>& left = gathering.timed_out;
  if (left.empty()) {
    const auto absent = desk_.ranks_where([&](int rank) { return !gathering.ranks.contains(rank); });
    missing = {absent.begin(), absent.end()};
  }
  left.insert(caller.rank);
  desk_.refuse({caller}, {"timeout", format("{} timed out after {}: {}", describe(key), describe_duration(timeout),
                                            missing.empty() ? describe_crowd(left) + " gave up before all had arrived"
                                                            : describe_crowd(missing) + " did not arrive")});
  hang_up(caller);
}

std::vector<Caller> Gatherings::dissolve(const Key& key) {
  auto callers = take_callers(gatherings_.extract(key).mapped().waiters);
  for (const auto& caller : callers) key_of_.erase(caller);
  return callers;
}

// Only the root gets the parts, so the cost grows with the ranks and not with their square.
void Gatherings::deliver_parts(const Key& key) {
  Gathering& gathering = gatherings_.at(key);
  const int root = gathering.root.value_or(0);
  Fields parts;
  for (auto& [rank, part] : gathering.parts) parts.push_back(std::move(part));
  std::string packed = encode_fields(parts);
  auto callers = dissolve(key);
  if (packed.size() > kMaxPayloadSize) {
    return desk_.refuse(callers, {"usage", format("{}: the ranks' data together is over the limit of {} bytes",
                                                  describe(key), kMaxPayloadSize)});
  }
  const auto receiver = std::ranges::find(callers, root, &Caller::rank);
  desk_.reply({*receiver}, {std::move(packed)});
  callers.erase(receiver);
  desk_.reply(callers, {""});
}

Task<> Gatherings::release_when_seen(Key key, Fields payload) {
  const auto waiters = std::make_shared<Waiters>(std::move(gatherings_.extract(key).mapped().waiters));
  for (const auto& [caller, alarm] : *waiters) held_.emplace(caller, waiters);
  const auto seen = co_await sightings_.settle(std::nullopt);
  const auto callers = take_callers(*waiters);
  for (const auto& caller : callers) hang_up(caller);
  if (seen) {
    desk_.reply(callers, std::move(payload));
  } else {
    desk_.refuse(callers, io_refusal(seen.error()));
  }
  co_return Done();
}

}  // namespace dlrun
