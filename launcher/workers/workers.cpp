#include "workers/workers.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "os/processes.hpp"
#include "workers/spared_processes.hpp"

namespace dlrun {
namespace {

// Kill switches cost some system calls for each rank, which the launch should not wait for.
constexpr Milliseconds kTimeToLaunch = 250;

// Slurm's SIGTERM can end a wrapper before the head's Stop has come.
constexpr Milliseconds kTimeForStop = kSecond;

// Signals go to whole groups, which a fork cannot slip out of. A rank that has not reached setsid yet is still in
// the agent's own group, and is signalled alone.
void signal_group(pid_t group, int signal) {
  if (kill(-group, signal) != 0) kill(group, signal);
}

pid_t group_of(pid_t pid) {
  const pid_t group = getpgid(pid);
  return group <= 0 || group == getpgrp() ? pid : group;
}

// It ignores SIGTERM, and removes Python's shared memory once all that use it have gone, detached processes too.
bool is_resource_tracker(pid_t pid) {
  return read_process_file(pid, "cmdline").find("from multiprocessing.resource_tracker import") != std::string::npos;
}

}  // namespace

Workers::Workers(Milliseconds grace, Handlers handlers)
    : handlers_(std::move(handlers)),
      sequence_(grace),
      timer_([this] { reap(); }),
      arming_([this] { arm_kill_switches(); }) {}

void Workers::add(int rank, Child child) {
  if (suspended_) kill(child.pid, SIGSTOP);
  ranks_.emplace(child.pid, Rank{rank, std::move(child.failure)});
  sessions_.emplace(child.pid, rank);
  arming_.start(kTimeToLaunch);
}

void Workers::arm_kill_switches() {
  for (const auto& [pid, rank] : ranks_) kill_switches_.emplace_back(pid);
}

pid_t Workers::start_helper(const Command& command, Streams streams, HelperExit on_exit) {
  return gone_ ? 0 : helpers_.emplace(spawn(command, streams).pid, std::move(on_exit)).first->first;
}

void Workers::set_suspended(bool suspended) {
  suspended_ = suspended;
  last_suspension_ = monotonic_now();
  signal_groups(own_descendants(), suspended ? SIGSTOP : SIGCONT);
}

void Workers::stop(int signal) {
  if (!std::exchange(stopping_, true))
    orderly_ = signal == 0 && ranks_.empty() && held_exits_.empty() && !sessions_.empty();
  sequence_.request(signal, monotonic_now());
  reap();
}

std::map<pid_t, int> Workers::ranks_by_process() const {
  std::map<pid_t, int> ranks;
  for (const auto& [pid, rank] : ranks_) ranks.emplace(pid, rank.rank);
  return ranks;
}

std::optional<int> Workers::rank_of_session(pid_t session) const {
  return sessions_.contains(session) ? std::optional(sessions_.at(session)) : std::nullopt;
}

pid_t Workers::program_of(pid_t pid) const {
  const WrappedProgram* program = wrapped(sessions_.at(pid));
  const pid_t found = program == nullptr ? 0 : program->find(pid);
  return found == 0 ? pid : found;
}

void Workers::reap() {
  const bool any_child = reap_children([this](pid_t pid, int status) { on_child_exit(pid, status); });
  if (gone_) return;
  report_held_exits(false);
  dismiss_idle_helpers();

  const auto step = sequence_.advance(what_is_alive(any_child), monotonic_now());
  ask_late_programs();
  timer_.set(held_exits_.empty() && unasked_.empty()
                 ? sequence_.deadline()
                 : sooner(sequence_.deadline(), monotonic_now() + kTimeForStop / 10));
  switch (step) {
    case StopSequence::Step::kWait:
      return;
    case StopSequence::Step::kSignalSessions:
      return ask_to_stop(in_sessions_of_ranks(), sequence_.signal());
    case StopSequence::Step::kTerminateLeftovers:
      return terminate(in_sessions_of_ranks());
    case StopSequence::Step::kKillSessions:
      return signal_groups(in_sessions_of_ranks(), SIGKILL);
    case StopSequence::Step::kTerminateDetached:
      if (orderly_ && !std::exchange(has_told_of_leftovers_, true)) tell_of_leftovers();
      return terminate(own_descendants());
    case StopSequence::Step::kKillAll:
      return signal_groups(own_descendants(), SIGKILL);
    case StopSequence::Step::kDone:
      return end({});
    case StopSequence::Step::kGiveUp:
      std::vector<std::string> stuck;
      for (const pid_t pid : own_descendants()) stuck.push_back(describe_process(pid));
      return end(std::move(stuck));
  }
}

void Workers::on_child_exit(pid_t pid, int status) {
  if (auto rank = ranks_.extract(pid)) {
    if (stopping_ || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM)) {
      held_exits_.emplace(pid, HeldExit{std::move(rank.mapped()), status, monotonic_now()});
    } else {
      handlers_.on_exit(rank.mapped().rank, status, read_spawn_failure(rank.mapped().spawn_failure));
    }
  } else if (const auto helper = helpers_.extract(pid)) {
    if (status == 0 || !stopping_) helper.mapped()(status);
  } else {
    handlers_.on_other_exit(pid, status);
  }
}

void Workers::report_held_exits(bool all) {
  if (held_exits_.empty()) return;
  std::set<pid_t> busy;
  for (const pid_t pid : all ? std::vector<pid_t>() : own_descendants()) {
    const pid_t session = getsid(pid);
    if (held_exits_.contains(session) && !spared_.contains(pid) && !is_resource_tracker(pid)) busy.insert(session);
  }
  for (auto next = held_exits_.begin(); next != held_exits_.end();) {
    const auto held = next++;
    if (busy.contains(held->first) && (stopping_ || monotonic_now() < held->second.time + kTimeForStop)) continue;
    const HeldExit exit = std::move(held_exits_.extract(held).mapped());
    handlers_.on_exit(exit.rank.rank, exit.status, read_spawn_failure(exit.rank.spawn_failure));
  }
}

std::vector<pid_t> Workers::own_children() const {
  std::vector<pid_t> children = list_children();
  for (const pid_t resident : handlers_.residents()) std::erase(children, resident);
  return children;
}

std::vector<pid_t> Workers::own_descendants() const {
  std::vector<pid_t> descendants = list_descendants();
  for (const pid_t resident : handlers_.residents()) {
    for (const pid_t pid : list_family(resident)) std::erase(descendants, pid);
  }
  return descendants;
}

// What a rank left running may still need them, as a program does that saves its work after its wrapper has died.
void Workers::dismiss_idle_helpers() const {
  if (!stopping_ || !ranks_.empty() || helpers_.empty()) return;
  const auto children = own_children();
  if (!std::all_of(children.begin(), children.end(), [this](pid_t pid) { return helpers_.contains(pid); })) return;
  for (const pid_t pid : children) kill(pid, SIGKILL);
}

StopSequence::Alive Workers::what_is_alive(bool any_child) const {
  using Alive = StopSequence::Alive;
  if (!ranks_.empty()) return Alive::kRanks;
  if (!stopping_ || !any_child || (!handlers_.residents().empty() && own_children().empty())) return Alive::kNothing;
  return orderly_ || std::ranges::all_of(in_sessions_of_ranks(), is_resource_tracker) ? Alive::kDetached
                                                                                      : Alive::kLeftovers;
}

// Before the first rank, the only processes are dlrun's own, and none has anything to tidy up.
std::vector<pid_t> Workers::in_sessions_of_ranks() const {
  std::vector<pid_t> processes = own_descendants();
  if (!sessions_.empty()) std::erase_if(processes, [this](pid_t pid) { return !sessions_.contains(getsid(pid)); });
  return processes;
}

// The groups of the running ranks are always among them.
std::set<pid_t> Workers::groups_of(const std::vector<pid_t>& processes) const {
  std::set<pid_t> groups;
  for (const auto& [pid, rank] : ranks_) groups.insert(pid);
  for (const pid_t pid : processes) groups.insert(group_of(pid));
  return groups;
}

// Each group is asked once.
void Workers::ask_to_stop(const std::vector<pid_t>& processes, int signal) {
  std::set<pid_t> groups = groups_of(processes);
  std::erase_if(groups, [this](pid_t group) { return !signalled_groups_.insert(group).second; });
  if (groups.empty()) return;
  const std::vector<pid_t> descendants = own_descendants();
  const std::set<pid_t> loaders = find_data_loaders(descendants);
  std::set<pid_t> left_out = find_output_filters(descendants, signal);
  left_out.insert(loaders.begin(), loaders.end());
  left_out.merge(spare_wrappers(groups, signal));
  std::set<pid_t> divided;
  for (const pid_t pid : left_out) {
    if (const pid_t group = group_of(pid); groups.contains(group)) {
      divided.insert(group);
      if (loaders.contains(pid)) spared_.insert(pid);
    }
  }
  for (const pid_t pid : descendants) {
    if (!left_out.contains(pid) && divided.contains(group_of(pid))) kill(pid, signal);
  }
  for (const pid_t group : groups) {
    if (!divided.contains(group)) signal_group(group, signal);
    signal_group(group, SIGCONT);  // A stopped process cannot act on its signal.
  }
}

// Returns the processes that are not to get `signal`. A wrapper may have put its program in a session of its own, whose
// group is then added.
std::set<pid_t> Workers::spare_wrappers(std::set<pid_t>& groups, int signal) {
  std::set<pid_t> spared;
  for (const auto& [head, rank] : ranks_) {
    const WrappedProgram* wrapping = wrapped(rank.rank);
    if (wrapping == nullptr || !groups.contains(head)) continue;
    for (const pid_t pid : list_family(head)) {
      if (wrapping->is_wrapper(pid)) spared.insert(pid);
    }
    const pid_t program = wrapping->find(head);
    if (program == 0) {
      if (spared.contains(head)) unasked_.insert(head);
      timer_.start(kTimeForStop / 10);
      continue;
    }
    if (const pid_t group = group_of(program); signalled_groups_.insert(group).second) groups.insert(group);
    if (const int other = wrapping->stop_signal(program, signal); other != signal) {
      spared.insert(program);
      kill(program, other);
    }
  }
  return spared;
}

void Workers::ask_late_programs() {
  std::erase_if(unasked_, [this](pid_t head) {
    if (!ranks_.contains(head)) return true;
    const pid_t program = wrapped(ranks_.at(head).rank)->find(head);
    if (program == 0) return false;
    for (const pid_t pid : list_family(program)) kill(pid, sequence_.signal());
    return true;
  });
}

void Workers::signal_groups(const std::vector<pid_t>& processes, int signal) const {
  for (const pid_t group : groups_of(processes)) signal_group(group, signal);
}

void Workers::tell_of_leftovers() const {
  std::set<std::string> names;
  for (const pid_t pid : own_descendants()) {
    if (!helpers_.contains(pid)) names.insert(printable(process_name(pid)));
  }
  names.erase("");
  if (!names.empty()) handlers_.on_leftovers({names.begin(), names.end()});
}

// No process is signalled twice, as the second might cut its clean-up short. The exception is one that ignored
// Ctrl-C, as a shell's background jobs do.
void Workers::terminate(const std::vector<pid_t>& processes) {
  const std::set<pid_t> loaders = spared_.empty() ? std::set<pid_t>() : find_data_loaders(processes);
  for (const pid_t pid : processes) {
    if (loaders.contains(pid) || !signalled_groups_.contains(group_of(pid))) continue;
    const bool is_unaware = spared_.contains(pid) || (sequence_.signal() != SIGTERM &&
                                                      reception_of(pid, sequence_.signal()) == Reception::kIgnores);
    if (is_unaware && terminated_.insert(pid).second) kill(pid, SIGTERM);
  }
  ask_to_stop(processes, SIGTERM);
}

void Workers::end(std::vector<std::string> stuck) {
  gone_ = true;
  report_held_exits(true);
  arming_.stop();
  kill_switches_.clear();
  handlers_.on_gone(std::move(stuck));
}

}  // namespace dlrun
