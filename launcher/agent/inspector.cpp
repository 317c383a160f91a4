#include "agent/inspector.hpp"

#include <algorithm>

#include "agent/last_words.hpp"
#include "agent/stack_round.hpp"
#include "agent/workers.hpp"
#include "diagnosis/stacks.hpp"
#include "os/background.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// The kernel shows this wait as an ordinary sleep, though not even SIGKILL need end it.
bool waits_for_fuse(pid_t pid) { return read_process_file(pid, "wchan").starts_with("request_wait_answer"); }

RankState state_of(pid_t pid, const ProcessStatus& status) {
  if (status.is_traced) return RankState::kDebugged;
  if (status.state == 'T') return RankState::kStopped;
  if (status.state == 'D' || waits_for_fuse(pid)) return RankState::kUninterruptible;
  return status.state == 'R' ? RankState::kRunning : RankState::kSleeping;
}

void add_processes(RankView& view) {
  for (const pid_t pid : list_family(view.pid)) {
    const auto status = read_process_status(pid);
    if (!status) continue;
    view.state = std::max(view.state, state_of(pid, *status));
    view.cpu += status->cpu;
    view.resident_bytes += status->resident_bytes;
  }
}

}  // namespace

Inspector::Inspector(const Venue& venue, WorkerOutput& output, const Clients& clients, StoreService* store)
    : venue_(venue), output_(output), clients_(clients), store_(store), last_excuse_(monotonic_now()) {}

void Inspector::inspect(const Inspect& request) {
  const Answer answer(new Inspected{request.round}, [report = venue_.report](Inspected* done) {
    report(std::move(*std::unique_ptr<Inspected>(done)));
  });
  if (store_ != nullptr && request.depth >= Inspect::Depth::kWaits) {
    store_->take_census(request.limit, [answer](StoreCensus census) {
      answer->store_visitors = std::move(census.connected);
      for (auto& blocked : census.blocked) answer->store_waits.push_back({blocked.rank, std::move(blocked.key)});
    });
  }
  std::vector<RankView> views;
  for (const auto& [pid, rank] : venue_.workers.ranks_by_process()) views.push_back(first_view(pid, rank));
  auto go_on = [this, lives = std::weak_ptr(rounds_), held = answer, request,
                end = monotonic_now() + request.limit](std::vector<RankView> found) {
    held->ranks = std::move(found);
    if (request.depth == Inspect::Depth::kStacks && !lives.expired())
      add_stacks(held, std::max<Milliseconds>(end - monotonic_now(), 0));
  };
  // The answer changes hands, so that only the loop ever lets go of it.
  run_in_background(
      [views = std::move(views), then = std::move(go_on), suspended = venue_.workers.is_suspended()]() mutable {
        for (auto& view : views) {
          add_processes(view);
          if (suspended) view.state = RankState::kSleeping;
        }
        return [found = std::move(views), next = std::move(then)]() mutable { next(std::move(found)); };
      });
}

// After the states have been read, since a tool would pass for the user's debugger.
void Inspector::add_stacks(const Answer& answer, Milliseconds limit) {
  const auto round = std::make_shared<StackRound>(venue_.workers, answer->ranks, [this, answer](auto views) {
    for (RankView& view : views) {
      // What an exit handler prints is no sign that the script has survived its exception.
      const bool left_script = !view.stack.empty() && !is_in_script(view.stack);
      if (left_script) view.symptom = read_last_words(view.rank, true, output_, clients_);
    }
    answer->ranks = std::move(views);
    rounds_->erase(answer.get());
  });
  rounds_->emplace(answer.get(), round);
  round->start(venue_.environment, limit);
}

RankView Inspector::first_view(pid_t pid, int rank) const {
  const Milliseconds now = monotonic_now();
  const WorkerOutput::Activity activity = output_.activity(rank);
  const Milliseconds last_progress = std::max({last_excuse_, activity.last_output, clients_.last_call(rank)});
  return {.rank = rank,
          .pid = pid,
          .state = activity.is_at_debugger_prompt ? RankState::kDebugged : RankState::kSleeping,
          .since_output = now - activity.last_output,
          .since_progress = venue_.workers.is_suspended() || activity.is_held_back ? 0 : now - last_progress,
          .symptom = read_last_words(rank, false, output_, clients_)};
}

}  // namespace dlrun
