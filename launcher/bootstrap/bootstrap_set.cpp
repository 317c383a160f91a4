#include "bootstrap/bootstrap_set.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bootstrap/errors.hpp"
#include "bootstrap/remote_command.hpp"
#include "hosts/host_list.hpp"
#include "os/processes.hpp"
#include "slurm/srun_command.hpp"

namespace dlrun {
namespace {

constexpr int kMostRetries = 5;
constexpr Milliseconds kFirstPause = 100;
constexpr Milliseconds kTimeForReasons = 500;
constexpr Milliseconds kTimeToLeave = 5 * kSecond;
constexpr Milliseconds kTimeAfterSignal = kSecond;

}  // namespace

std::vector<StartedBootstrap> BootstrapSet::fork_local_bootstraps(const std::vector<Bootstrap>& bootstraps) {
  std::vector<StartedBootstrap> forked(bootstraps.size());
  for (std::size_t index = 0; index < bootstraps.size(); ++index) {
    if (bootstraps[index].mode.forked) forked[index] = start_bootstrap(bootstraps[index]);
  }
  return forked;
}

BootstrapSet::BootstrapSet(const std::vector<Bootstrap>& bootstraps, std::vector<StartedBootstrap> forked,
                           const std::vector<Host>& hosts, Milliseconds agent_timeout, Handlers handlers)
    : hosts_(hosts),
      introduction_{keys_.public_key(), agent_timeout},
      handlers_(std::move(handlers)),
      slots_(bootstraps.size()),
      slot_of_agent_(hosts.size()),
      announced_(hosts.size()),
      most_connecting_(kMostLogins),
      pause_([this] {
        waiting_.insert(waiting_.begin(), rejected_.begin(), rejected_.end());
        rejected_.clear();
        start();
      }),
      escalation_([this] { escalate(); }) {
  for (std::size_t index = 0; index < bootstraps.size(); ++index) {
    const Bootstrap& bootstrap = bootstraps[index];
    Slot& slot = slots_[index];
    slot.bootstrap = &bootstrap;
    std::vector<std::string> names;
    for (const int agent : bootstrap.agents) {
      names.push_back(host_label(hosts[agent], agent));
      if (!bootstrap.relay_request) slot_of_agent_[agent] = &slot;
      if (bootstrap.via == Via::kSrun) slot.agent_by_name.emplace(hosts[agent].name, agent);
    }
    slot.name = join_briefly(names);
    any_srun_ |= bootstrap.via == Via::kSrun;
    if (bootstrap.shares_sshd) most_connecting_ = kMostLoginsAtOneSshd;
    if (forked[index].stdio) watch(slot, std::move(forked[index]));
  }
  // The ssh relays come first, as their logins have yet to follow.
  for (Slot& slot : slots_) {
    if (slot.bootstrap->relay_request) add_ssh_relay(slot);
  }
  for (Slot& slot : slots_) {
    if (!slot.process && !slot.ssh_relay && slot.relayed_by == nullptr) waiting_.push_back(&slot);
  }
}

void BootstrapSet::add_ssh_relay(Slot& slot) {
  for (const auto& login : slot.bootstrap->relay_request->logins) slot_of_agent_[login.agent]->relayed_by = &slot;
  const auto on_line = [this](int agent, const LoginSaid& said) {
    said.is_error ? on_error_line(*slot_of_agent_[agent], said.line)
                  : on_output_line(*slot_of_agent_[agent], said.line);
  };
  slot.ssh_relay = std::make_unique<SshRelayLink>(
      *slot.bootstrap->relay_request,
      SshRelayLink::Handlers{
          .on_line = on_line,
          .on_exit = [this](int agent, int status) { on_exit(*slot_of_agent_[agent], status); },
          .on_taken_back = [this](int agent, const std::string& why) { on_taken_back(*slot_of_agent_[agent], why); }});
  waiting_.push_back(&slot);
}

void BootstrapSet::start() {
  while (!waiting_.empty() && connecting_ < most_connecting_ && !dismissed_) {
    Slot& slot = *waiting_.front();
    waiting_.pop_front();
    if (slot.ssh_relay && !slot.ssh_relay->has_logins_to_make()) continue;
    watch(slot, start_bootstrap(*slot.bootstrap));
    if (slot.ssh_relay && login_time_) slot.ssh_relay->expect(*login_time_);
  }
}

std::shared_ptr<Link> BootstrapSet::link_to(int agent, const Member& member, bool outlives_link) {
  Slot& slot = *slot_of_agent_[agent];
  Descriptor stdio = slot.bootstrap->mode.link_on_stdio ? slot.process->take_stdio() : Descriptor();
  if (!stdio) return nullptr;
  if (outlives_link && member.contact.port != 0) slot.kept_stdio = duplicate(stdio.get());
  return link_over(slot, std::move(stdio), member);
}

std::shared_ptr<Link> BootstrapSet::link_over(const Slot& slot, Descriptor stdio, const Member& member) {
  return std::make_shared<Link>(slot.bootstrap->mode.forked
                                    ? Channel::private_pair()
                                    : Channel(Channel::Role::kCaller, as_secret(member.key), member.contact.id),
                                std::move(stdio), Descriptor());
}

void BootstrapSet::on_launched() {
  launched_ = true;
  for (auto& slot : slots_) {
    if (slot.announcements > 0) slot.errors.clear();
  }
}

void BootstrapSet::on_child_exit(pid_t pid, int status) {
  const auto ended = alive_.extract(pid);
  if (!ended) {
    for (std::size_t index = 0; any_srun_ && index < slots_.size(); ++index) {
      if (const auto& broadcast = slots_[index].broadcast) broadcast->on_exit(pid, status);
    }
    return;
  }
  Slot& slot = *ended.mapped();
  slot.process->drain();
  if (slot.announcements == 0) --connecting_;
  on_exit(slot, status);
}

void BootstrapSet::on_bootstrap_exit(pid_t pid, int status) {
  on_child_exit(pid, status);
  reap();
}

void BootstrapSet::forget_bootstraps(bool ends_them) {
  for (const auto& [pid, slot] : std::exchange(alive_, {})) {
    if (ends_them) kill(pid, SIGTERM);
  }
  reap();
}

void BootstrapSet::reap() {
  const bool any_child = reap_children([this](pid_t pid, int status) { on_child_exit(pid, status); });
  start();
  // A killed srun leaves a child that gives the step and the allocation back, so orphans get their time then.
  if (!on_gone_ || !alive_.empty() || (any_child && any_srun_)) return;
  escalation_.stop();
  std::exchange(on_gone_, {})();
}

void BootstrapSet::dismiss(bool node_lost, std::function<void()> on_gone) {
  dismissed_ = true;
  on_gone_ = std::move(on_gone);
  for (const auto& slot : slots_) {
    if (slot.ssh_relay) slot.ssh_relay->dismiss();
    if (slot.broadcast) slot.broadcast->cancel();
  }
  for (const auto& [pid, slot] : alive_) {
    const bool needs_word = slot->bootstrap->mode.endures && slot->announcements > 0;
    needs_word ? slot->process->dismiss_agent() : slot->process->close_stdio();
    slot->kept_stdio.close();
    // Slurm would kill the shells that unpack a copy. At the end of stdin they remove it and leave.
    if (slot->announcements == 0 && slot->bootstrap->via != Via::kLocal && !slot->wants_copy) kill(pid, SIGTERM);
  }
  escalation_.start(node_lost ? kTimeAfterSignal : kTimeToLeave);
  reap();
}

std::string BootstrapSet::last_words(int agent) const {
  if (agent >= std::ssize(slot_of_agent_) || slot_of_agent_[agent] == nullptr) return {};  // It joined.
  const Slot& slot = *slot_of_agent_[agent];
  if (slot.relayed_by == nullptr || !slot.relayed_by->ssh_relay->has_dropped(agent)) return slot.errors.text();
  return format("{}\n  its ssh client ran on {}, and dlrun's process for that has gone", slot.errors.text(),
                slot.relayed_by->name);
}

void BootstrapSet::watch(Slot& slot, StartedBootstrap started) {
  if (!slot.bootstrap->mode.forked)
    handlers_.on_detail("starting " + printable(join(slot.bootstrap->command.arguments, " ")));
  slot.process = std::make_unique<BootstrapProcess>(
      std::move(started),
      BootstrapProcess::Handlers{.on_output_line = [this, &slot](auto line) { on_output_line(slot, line); },
                                 .on_error_line = [this, &slot](auto line) { on_error_line(slot, line); }});
  if (slot.bootstrap->via != Via::kLocal && !slot.bootstrap->container.empty())
    slot.process->write(slot.bootstrap->container + "\n");
  slot.errors.clear();
  slot.wants_copy = false;
  slot.began = monotonic_now();
  alive_[slot.process->pid()] = &slot;
  ++connecting_;
}

void BootstrapSet::on_output_line(Slot& slot, std::string_view line) {
  if (const auto step = decode_call_for_copy(line)) return on_call_for_copy(slot, *step);
  const auto announcement = decode_announcement(line);
  if (!announcement) {
    slot.errors.add(line);  // A login shell may well say there why it exits.
    return handlers_.on_detail(format("{} says: {}", slot.name, printable(line)));
  }
  if (announcement->protocol != kProtocol) {
    const bool is_task = slot.bootstrap->via == Via::kSrun;
    const Error error{format("version mismatch: {} has dlrun {} (protocol {}), but this host has {} (protocol {})",
                             is_task ? announcement->name : slot.name, announcement->release, announcement->protocol,
                             kRelease, kProtocol),
                      "install one release on every node, or name a matching dlrun with --remote-dlrun"};
    if (!is_task) return fail(slot, error);
    fail_tasks(slot, announcement->name, error);
    return;
  }
  on_announcement(slot, *announcement);
  start();
}

void BootstrapSet::on_call_for_copy(Slot& slot, const std::string& job_and_step) {
  if (dismissed_ || std::exchange(slot.wants_copy, true)) return;
  if (slot.bootstrap->via != Via::kSrun) {
    handlers_.on_detail("sending a copy of dlrun to " + slot.name);
    if (slot.process) slot.process->send_copy();  // Otherwise its ssh relay does.
    return;
  }
  const std::string step = step_for_sbcast(slot.bootstrap->command, job_and_step);
  handlers_.on_detail(format("sending a copy of dlrun to the nodes of step {} with sbcast", printable(step)));
  slot.broadcast = std::make_unique<Broadcast>(
      *slot.process, step, slot.bootstrap->uses_pyxis(), introduction_, [this, &slot](const auto& reason) {
        handlers_.on_failure(
            {Error{format("dlrun is not on all of {}, and cannot be sent there: {}", slot.name, reason),
                   "install it at the same path or on PATH on every node, or name it with --remote-dlrun"}});
      });
}

void BootstrapSet::on_announcement(Slot& slot, const Announcement& announcement) {
  const auto agent = identify(slot, announcement);
  if (!slot.ssh_relay && (!agent || announced_[*agent])) {
    return handlers_.on_failure(
        {Error{format("an agent that the plan has no place for started on {}", announcement.name),
               "check that no --slurm-arg changes the nodes or the number of tasks"}});
  }
  const bool is_first = slot.announcements++ == 0;
  if (slot.relayed_by != nullptr) {
    slot.relayed_by->ssh_relay->note_announced(*agent);
  } else if (is_first) {
    slot.process->write(encode_introduction(introduction_));
    --connecting_;
    if (slot.bootstrap->via == Via::kSsh && !login_time_) note_first_login(monotonic_now() - slot.began);
  }
  Member member{announcement.name, announcement.contact, as_string(keys_.agree(announcement.key))};
  if (!slot.ssh_relay) {
    announced_[*agent] = true;
    return handlers_.on_announced(*agent, std::move(member));
  }
  if (Descriptor stdio = slot.process->take_stdio())
    slot.ssh_relay->open(link_over(slot, std::move(stdio), member), monotonic_now() - slot.began);
}

// An ssh relay's host may be dead, and must not take its branch along.
void BootstrapSet::note_first_login(Milliseconds duration) {
  login_time_ = duration;
  for (const auto& slot : slots_) {
    if (slot.ssh_relay && slot.process) slot.ssh_relay->expect(duration);
  }
}

void BootstrapSet::on_error_line(Slot& slot, std::string_view line) {
  if (!is_pyxis_noise(line)) slot.errors.add(line);
  if (dismissed_) return;
  if (slot.bootstrap->via != Via::kSrun) return handlers_.on_detail(format("{} says: {}", slot.name, printable(line)));
  if (auto failed = explain_failed_task(line, slot.errors.text())) {
    // srun may tell of a task's exit before it has passed on why the container did not start.
    if (!launched_ && (slot.bootstrap->uses_pyxis() || !slot.bootstrap->container.empty())) {
      task_failures_.emplace_back(&slot, line);
      return reasons_.is_running() ? void() : reasons_.start(kTimeForReasons);
    }
    if (fail_tasks(slot, failed->nodes, failed->error)) return;
  }
  (is_srun_notice(line) ? handlers_.on_notice : handlers_.on_detail)(printable(line));
}

void BootstrapSet::tell_task_failures() {
  for (const auto& [slot, line] : std::exchange(task_failures_, {})) {
    const auto failed = explain_failed_task(line, slot->errors.text());
    if (failed && !dismissed_) fail_tasks(*slot, failed->nodes, failed->error);
  }
}

void BootstrapSet::on_exit(Slot& slot, int status) {
  tell_task_failures();
  if (dismissed_ || try_again(slot, status)) return;
  // If its host is at fault, the login of that host's agent says so.
  if (slot.ssh_relay) return slot.ssh_relay->take_back("the ssh relay " + describe_wait_status(status));
  if (!launched_ || (slot.announcements == 0 && slot.bootstrap->via != Via::kSrun))
    return fail(slot, explain_exit(slot, status));
  // Slurm ends the step in answer, and the ranks' deaths would be taken for the cause.
  if (slot.bootstrap->via == Via::kSrun && WIFSIGNALED(status)) {
    handlers_.on_failure({Error{format("srun {}, which ends the job", describe_wait_status(status))}});
  }
}

// Names that ssh takes for different hosts may yet lead to one sshd, and other users may crowd it too.
bool BootstrapSet::try_again(Slot& slot, int status) {
  if (slot.bootstrap->via != Via::kSsh || slot.announcements > 0 || slot.retries == kMostRetries) return false;
  if (!WIFEXITED(status) || !was_rejected(slot.errors.text())) return false;
  most_connecting_ = kMostLoginsAtOneSshd;
  slot.process.reset();
  rejected_.push_back(&slot);
  if (!pause_.is_running()) pause_.start(kFirstPause << slot.retries);
  ++slot.retries;
  return true;
}

void BootstrapSet::on_taken_back(Slot& slot, const std::string& reason) {
  const Slot* ssh_relay = std::exchange(slot.relayed_by, nullptr);
  handlers_.on_detail(format("{} did not start {} ({}), so this host does", ssh_relay->name, slot.name, reason));
  waiting_.push_back(&slot);
  if (was_rejected(slot.errors.text()) && most_connecting_ != kMostLoginsAtOneSshd) {
    most_connecting_ = kMostLoginsAtOneSshd;
    for (const auto& other : slots_) {
      if (other.ssh_relay) other.ssh_relay->take_back("an sshd is crowded");
    }
  }
  start();
}

std::optional<int> BootstrapSet::identify(const Slot& slot, const Announcement& announcement) {
  const auto& agents = slot.bootstrap->agents;
  if (agents.size() == 1) return agents[0];
  if (slot.bootstrap->queues) {
    return announcement.index < std::ssize(agents) ? std::optional(agents[announcement.index]) : std::nullopt;
  }
  const auto found = slot.agent_by_name.find(announcement.name);
  return found == slot.agent_by_name.end() ? std::nullopt : std::optional(found->second);
}

Error BootstrapSet::explain_exit(const Slot& slot, int status) const {
  const Bootstrap& bootstrap = *slot.bootstrap;
  if (const auto failure = slot.process ? slot.process->spawn_failure() : std::nullopt) {
    return {format("cannot run {}: {}", quote(bootstrap.command.path), error_text(failure->error_number))};
  }
  if (bootstrap.via == Via::kSrun) return explain_srun_exit(slot.name, status, slot.errors.text());
  return explain_host_exit(bootstrap, hosts_[bootstrap.agents[0]], status, slot.errors.text());
}

void BootstrapSet::fail(const Slot& slot, Error error) const {
  if (slot.bootstrap->via == Via::kSrun) return handlers_.on_failure({std::move(error)});
  handlers_.on_failure({std::move(error), slot.bootstrap->agents.front()});
}

// `nodes` are in Slurm's notation. Returns whether that was news.
bool BootstrapSet::fail_tasks(const Slot& slot, const std::string& nodes, const Error& error) const {
  std::vector<int> agents;
  const auto names = expand_host_list(nodes);
  for (const auto& name : names ? *names : std::vector<std::string>()) {
    const auto found = slot.agent_by_name.find(name);
    if (found != slot.agent_by_name.end() && !announced_[found->second]) agents.push_back(found->second);
  }
  for (const int agent : agents) handlers_.on_failure({error, agent});
  if (agents.empty() && !launched_) handlers_.on_failure({.error = error, .slurm_nodes = nodes});
  return !agents.empty() || !launched_;
}

void BootstrapSet::escalate() {
  if (++escalations_ > 2) return std::exchange(on_gone_, {})();
  for (const auto& [pid, slot] : alive_) kill(pid, escalations_ == 1 ? SIGTERM : SIGKILL);
  escalation_.start(kTimeAfterSignal);
}

}  // namespace dlrun
