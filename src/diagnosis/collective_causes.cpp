#include "diagnosis/collective_causes.hpp"

#include <algorithm>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/call_history.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostClauses = 4;

// Ranks that have made the same call from the same line.
struct Party {
  RecordedCall call;
  std::vector<int> ranks;
};

// "all_reduce #9 of group tp at train.py:38 (4 x float32)".
std::string describe(const RecordedCall& call, bool with_number = true) {
  const CallKind& kind = call.kind();
  std::string text = kind.name;
  if (kind.peer) text += format(" with rank {}", *kind.peer);
  if (with_number && call.call->sequence > 0) text += format(" #{}", call.call->sequence);
  if (call.group().name != "default") text += " of group " + call.group().name;
  if (!kind.place.empty()) text += " at " + kind.place;
  return kind.size.empty() ? text : format("{} ({})", text, kind.size);
}

// The smallest first.
std::vector<Party> parties_of(const std::vector<RecordedCall>& calls) {
  std::map<std::tuple<std::string, std::int64_t, std::string, std::int64_t, std::string>, Party> by_call;
  for (const RecordedCall& call : calls) {
    const CallKind& kind = call.kind();
    Party& party = by_call[{call.group().id, call.call->sequence, kind.name, kind.bytes, kind.place}];
    if (party.ranks.empty()) party.call = call;
    party.ranks.push_back(call.rank());
  }
  std::vector<Party> parties;
  for (auto& [key, party] : by_call) parties.push_back(std::move(party));
  std::ranges::stable_sort(parties, {}, [](const Party& party) { return party.ranks.size(); });
  return parties;
}

std::string join_clauses(std::vector<std::string> clauses) {
  if (clauses.size() > kMostClauses) {
    const auto more = std::ssize(clauses) - static_cast<std::int64_t>(kMostClauses) + 1;
    clauses.erase(clauses.begin() + kMostClauses - 2, clauses.end() - 1);
    clauses.push_back(format("others are in {}", count_of(more, "other place")));
  }
  return join(clauses, "; ");
}

// "rank 2 is in barrier #9 at train.py:41; ranks 0-1 are in all_reduce #9 at train.py:38".
std::string describe(const std::vector<RecordedCall>& calls) {
  std::vector<std::string> clauses;
  for (const auto& [call, ranks] : parties_of(calls)) {
    const bool is_over = call.call->is_done && !call.record->has_left;
    const auto subject = is_over ? with_verb(ranks, "has called", "have called") : with_verb(ranks, "is in", "are in");
    clauses.push_back(format("{} {}", subject, describe(call)));
  }
  return join_clauses(std::move(clauses));
}

StuckCollective facts_of(const OpenCollective& collective) {
  const RecordedCall& first = collective.waiting[0];
  StuckCollective facts{.group = first.group().name, .sequence = first.call->sequence, .missing = collective.missing};
  for (const auto& [call, ranks] : parties_of(collective.made))
    facts.calls.push_back({call.kind().name, call.kind().size, call.kind().place, ranks});
  facts.missing.insert(facts.missing.end(), collective.silent.begin(), collective.silent.end());
  std::ranges::sort(facts.missing);
  return facts;
}

std::string describe(const Departure& departure) {
  return format("rank {} called {} where it used to call {}", departure.call.rank(), describe(departure.call),
                describe(departure.usual, false));
}

struct Words {
  std::string what;  // Follows the rank.
  std::string hint;
};

const Words kOtherSize{
    "has called a collective with another size than the others",
    "every member of a group must make the same collectives, with tensors of the same size and type"};

Cause deadlock_of(const WaitGraph& graph, const OpenCollective& collective, int rank, const Words& words,
                  std::vector<std::string> lines, const Plan& plan) {
  Cause cause = blame_rank(Cause::Kind::kHang, kExitHang, plan, rank, words.what);
  cause.hint = words.hint;
  cause.lines = std::move(lines);
  cause.collective = facts_of(collective);
  const CollectiveRecord* record = graph.record_of(rank);
  if (record == nullptr || record->exception.empty()) return cause;
  cause.lines.push_back(format("rank {} is handling {}", rank, record->exception));
  cause.hint = "a collective in an `except` or `finally` block is made only by the rank that has raised";
  return cause;
}

// Those who differ from the most. Where there are as many of each, the one that has changed its habits.
Cause blame_mismatch(const WaitGraph& graph, const OpenCollective& collective, const Plan& plan) {
  std::map<std::pair<std::string, std::int64_t>, std::vector<RecordedCall>> by_meaning;
  for (const RecordedCall& call : collective.made) by_meaning[{call.kind().name, call.kind().bytes}].push_back(call);
  std::size_t fewest = collective.made.size();
  for (const auto& [meaning, calls] : by_meaning) fewest = std::min(fewest, calls.size());
  std::set<int> suspects;
  for (const auto& [meaning, calls] : by_meaning) {
    for (const RecordedCall& call : calls) {
      if (calls.size() == fewest) suspects.insert(call.rank());
    }
  }
  const auto departure = find_departure(graph.records(), suspects, plan.world_size);
  const int rank = departure ? departure->call.rank() : *suspects.begin();
  const RecordedCall& own = *std::ranges::find(collective.made, rank, &RecordedCall::rank);
  const RecordedCall& other = *std::ranges::find_if(
      collective.made, [&](const RecordedCall& it) { return are_incompatible(it.kind(), own.kind()); });

  std::vector<std::string> lines{describe(collective.made)};
  if (const auto parting = find_parting(own, other)) {
    lines.push_back(format("their calls parted earlier: rank {} called {}, and rank {} called {}", rank,
                           describe(parting->first), other.rank(), describe(parting->second)));
  } else if (departure && departure->call.call < own.call) {
    lines.push_back(describe(*departure));
  }
  Words words{"has called another collective than the others, which can never finish",
              "every member of a group must make the same collectives in the same order"};
  if (own.kind().name == other.kind().name) words = kOtherSize;
  if (!departure && suspects.size() == collective.made.size())  // Nothing shows which side is wrong.
    words.what = format("and rank {} have made calls that do not match, and can never finish", other.rank());
  return deadlock_of(graph, collective, rank, words, std::move(lines), plan);
}

Cause blame_leaver(const WaitGraph& graph, const OpenCollective& collective, const Plan& plan) {
  const std::vector<int> gone = graph.leavers(collective);
  const CollectiveRecord* record = graph.record_of(gone[0]);
  const bool still_runs = record != nullptr && !record->has_left;
  std::vector<std::string> lines{describe(collective.waiting)};
  const RecordedCall& call = collective.waiting[0];
  const bool is_extra = gone.size() >= collective.waiting.size() && is_first_of_its_kind(call);
  if (is_extra || gone.size() > 1) lines.push_back(with_verb(gone, "has", "have") + " left");
  if (is_extra) {
    const Words extra{"has called a collective that the others have ended without",
                      "every rank must run that line; is it under `if rank == 0`?"};
    return deadlock_of(graph, collective, call.rank(), extra, std::move(lines), plan);
  }
  const Words words{
      format("has {} while the others still wait for it", still_runs ? "destroyed its process group" : "ended"),
      "all ranks must make the same collective calls; does this one have less data, or an early return?"};
  return deadlock_of(graph, collective, gone[0], words, std::move(lines), plan);
}

Cause blame_cycle(const WaitGraph& graph, const std::vector<const OpenCollective*>& stuck, const std::set<int>& ranks,
                  const Plan& plan) {
  std::set<int> awaited;
  std::vector<RecordedCall> calls;
  for (const OpenCollective* collective : stuck) {
    for (const auto* members : {&collective->missing, &collective->behind})
      std::ranges::copy_if(*members, std::inserter(awaited, awaited.end()),
                           [&](int rank) { return ranks.contains(rank); });
    std::ranges::copy_if(collective->waiting, std::back_inserter(calls), [&](const RecordedCall& call) {
      return ranks.contains(call.rank()) && !std::ranges::binary_search(collective->behind, call.rank());
    });
  }
  const auto departure = find_departure(graph.records(), awaited, plan.world_size);
  int rank = departure ? departure->call.rank() : *awaited.begin();
  if (const auto parties = parties_of(calls); !departure) {
    const auto odd =
        std::ranges::find_if(parties, [&](const Party& party) { return awaited.contains(party.ranks[0]); });
    if (odd != parties.end()) rank = odd->ranks[0];
  }
  const OpenCollective* lacking = *std::ranges::find_if(stuck, [&](const OpenCollective* it) {
    return std::ranges::binary_search(it->missing, rank) || std::ranges::binary_search(it->behind, rank);
  });
  std::vector<std::string> lines{describe(calls)};
  if (departure) lines.push_back(describe(*departure));
  const Words words{"and the others wait for each other in different groups, which can never end",
                    "ranks that share several groups must make their collectives in the same order"};
  return deadlock_of(graph, *lacking, rank, words, std::move(lines), plan);
}

// "is saving, at train.py:52 in main".
std::string describe_absent(const RankView* view, bool is_silent) {
  if (view == nullptr) return "not to be seen";
  std::string text = activity_of(view->stack);
  if (view->state == RankState::kStopped) {
    text = is_silent ? "stopped, as by SIGSTOP" : "held up by a child that is stopped, as by SIGSTOP";
  } else if (view->state == RankState::kUninterruptible) {
    text += format("{}in uninterruptible sleep, as on a stalled file system or driver", text.empty() ? "" : " and ");
  } else if (is_being_debugged(*view)) {
    text = "in a debugger";
  } else if (is_silent && is_in_script(view->stack)) {
    text += format("{}in a call that holds Python's interpreter lock", text.empty() ? "" : " and ");
  }
  if (!view->stack.empty()) text += format("{}at {}", text.empty() ? "" : ", ", describe(own_frame(view->stack)));
  if (text.empty()) text = view->state == RankState::kRunning ? "running" : "asleep";
  return view->gpu_trouble.empty() ? text : format("{}, and {}", text, view->gpu_trouble);
}

}  // namespace

std::optional<Cause> find_mismatch(const WaitGraph& graph, const Plan& plan) {
  for (const OpenCollective& collective : graph.collectives()) {
    if (graph.is_stuck_on_mismatch(collective)) return blame_mismatch(graph, collective, plan);
  }
  return std::nullopt;
}

std::optional<Cause> find_leaver(const WaitGraph& graph, const Plan& plan) {
  for (const OpenCollective& collective : graph.collectives()) {
    if (!graph.leavers(collective).empty()) return blame_leaver(graph, collective, plan);
  }
  return std::nullopt;
}

std::optional<Cause> blame_size_abort(const WaitGraph& graph, int aborted, const Plan& plan) {
  for (const OpenCollective& collective : graph.collectives()) {
    if (!std::ranges::binary_search(collective.silent, aborted)) continue;
    std::set<int> others;
    for (const RecordedCall& call : collective.waiting) others.insert(call.rank());
    const auto departure = find_departure(graph.records(), others, plan.world_size);
    if (!departure || departure->calls_since() > 0) continue;
    return deadlock_of(graph, collective, departure->call.rank(), kOtherSize,
                       {describe(collective.made), describe(*departure)}, plan);
  }
  const auto shared = std::ranges::find_if(graph.collectives(), [&](const OpenCollective& collective) {
    return collective.missing.empty() && std::ranges::binary_search(collective.silent, aborted);
  });
  if (shared == graph.collectives().end()) return std::nullopt;
  return deadlock_of(graph, *shared, aborted, kOtherSize, {describe(shared->made)}, plan);
}

std::optional<Cause> find_deadlock(const WaitGraph& graph, const WaitGraph::RankTest& is_blocked, const Plan& plan) {
  const std::set<int> ranks = graph.deadlocked(is_blocked);
  std::vector<const OpenCollective*> stuck;
  for (const OpenCollective& collective : graph.collectives()) {
    if (std::ranges::any_of(collective.waiting, [&](const RecordedCall& call) { return ranks.contains(call.rank()); }))
      stuck.push_back(&collective);
  }
  if (stuck.empty()) return std::nullopt;
  for (const OpenCollective* collective : stuck) {
    if (graph.is_stuck_on_mismatch(*collective)) return blame_mismatch(graph, *collective, plan);
  }
  for (const OpenCollective* collective : stuck) {
    if (!graph.leavers(*collective).empty()) return blame_leaver(graph, *collective, plan);
  }
  return blame_cycle(graph, stuck, ranks, plan);
}

std::optional<Cause> find_deadlock_with_store(const Inspection& inspection, std::set<int> exited,
                                              const std::set<int>& in_store, const WaitGraph::RankTest& is_blocked,
                                              const Plan& plan) {
  if (in_store.empty()) return std::nullopt;
  exited.insert(in_store.begin(), in_store.end());  // If nobody is left to answer them, they will never come.
  const WaitGraph graph(inspection.collectives, exited);
  const std::set<int> stuck = graph.deadlocked(is_blocked);
  const auto is_stuck = [&](const RankView& view) { return stuck.contains(view.rank) || in_store.contains(view.rank); };
  if (stuck.empty() || !std::ranges::all_of(inspection.ranks, is_stuck)) return std::nullopt;

  const OpenCollective& collective =
      *std::ranges::max_element(graph.collectives(), {}, [](const OpenCollective& it) { return it.waiting.size(); });
  if (collective.waiting[0].group().is_threaded) return std::nullopt;  // The main thread may not be waiting for it.
  const int rank = in_store.size() <= stuck.size() ? *in_store.begin() : *stuck.begin();
  const std::string makers =
      format("{} making a process group, at {}", with_verb({in_store.begin(), in_store.end()}, "is", "are"),
             describe(own_frame(inspection.view_of(*in_store.begin())->stack)));
  const Words words{in_store.contains(rank)
                        ? "is making a process group without the others, which can never finish"
                        : "has not joined the others in making a process group, which can never finish",
                    "every rank must call new_group, and whatever calls it, at the same point"};
  return deadlock_of(graph, collective, rank, words, {format("{}; {}", makers, describe(collective.waiting))}, plan);
}

std::optional<CollectiveWait> find_wait(const WaitGraph& graph, const WaitGraph::RankTest& is_blocked,
                                        const Inspection& inspection) {
  std::set<int> waiting;
  std::set<int> missing;
  std::set<int> silent;
  std::vector<RecordedCall> calls;
  const OpenCollective* largest = nullptr;
  for (const OpenCollective& collective : graph.collectives()) {
    const std::size_t before = calls.size();
    std::ranges::copy_if(collective.waiting, std::back_inserter(calls), [&](const RecordedCall& call) {
      return is_blocked(call.rank()) && !std::ranges::binary_search(collective.behind, call.rank());
    });
    if (calls.size() == before) continue;
    for (std::size_t index = before; index < calls.size(); ++index) waiting.insert(calls[index].rank());
    missing.insert(collective.missing.begin(), collective.missing.end());
    silent.insert(collective.silent.begin(), collective.silent.end());
    if (largest == nullptr || collective.waiting.size() > largest->waiting.size()) largest = &collective;
  }
  if (largest == nullptr) return std::nullopt;

  CollectiveWait wait{
      .waiting = {waiting.begin(), waiting.end()}, .lines = {describe(calls)}, .collective = facts_of(*largest)};
  missing.insert(silent.begin(), silent.end());
  std::ranges::set_difference(missing, waiting, std::back_inserter(wait.absent));
  std::map<std::string, std::vector<int>> by_state;
  for (const int rank : wait.absent)
    by_state[describe_absent(inspection.view_of(rank), silent.contains(rank))].push_back(rank);
  for (const RankView& view : inspection.ranks) {
    if (wait.absent.empty() && !view.gpu_trouble.empty())
      wait.lines.push_back(format("on rank {}, {}", view.rank, view.gpu_trouble));
  }
  std::vector<std::string> clauses;
  for (const auto& [state, ranks] : by_state) clauses.push_back(format("{} {}", with_verb(ranks, "is", "are"), state));
  if (!clauses.empty()) wait.lines.push_back(join_clauses(std::move(clauses)));
  return wait;
}

}  // namespace dlrun
