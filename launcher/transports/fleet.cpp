#include "transports/fleet.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descendants.hpp"
#include "transports/diagnosis.hpp"

namespace dlrun {
namespace {

constexpr int kMostConnecting = 64;
constexpr Milliseconds kTimeToLeave = 5 * kSecond;
constexpr Milliseconds kTimeAfterSignal = kSecond;

}  // namespace

std::vector<StartedCarrier> Fleet::fork_local_carriers(const std::vector<Carrier>& carriers) {
  std::vector<StartedCarrier> forked(carriers.size());
  for (std::size_t index = 0; index < carriers.size(); ++index) {
    if (carriers[index].mode.forked) forked[index] = start_carrier(carriers[index]);
  }
  return forked;
}

Fleet::Fleet(const std::vector<Carrier>& carriers, std::vector<StartedCarrier> forked, const std::vector<Host>& hosts,
             Bootstrap bootstrap, Handlers handlers)
    : hosts_(hosts),
      bootstrap_(bootstrap),
      handlers_(std::move(handlers)),
      slots_(carriers.size()),
      slot_of_agent_(hosts.size(), SIZE_MAX),
      announced_(hosts.size()),
      escalation_([this] { escalate(); }) {
  for (std::size_t index = 0; index < carriers.size(); ++index) {
    slots_[index].carrier = &carriers[index];
    for (const int agent : carriers[index].agents) slot_of_agent_[agent] = index;
    if (forked[index].stdio) watch(slots_[index], std::move(forked[index]));
  }
}

void Fleet::start() {
  while (next_to_start_ < slots_.size() && connecting_ < kMostConnecting && !dismissed_) {
    Slot& slot = slots_[next_to_start_++];
    if (slot.process) continue;
    const Command& command = slot.carrier->command;
    handlers_.on_detail("starting " + printable(join(command.arguments, " ")));
    watch(slot, start_carrier(*slot.carrier));
  }
}

std::shared_ptr<Link> Fleet::link_to(int agent, const Contact& contact, bool outlives_link) {
  Slot& slot = slots_[slot_of_agent_[agent]];
  Descriptor stdio = slot.carrier->mode.link_on_stdio ? slot.process->take_stdio() : Descriptor();
  if (!stdio) return nullptr;
  if (outlives_link && contact.port != 0) slot.kept_stdio = duplicate(stdio.get());
  return std::make_shared<Link>(slot.carrier->mode.forked
                                    ? Channel::private_pair()
                                    : Channel(Channel::Role::kCaller, bootstrap_.secret, contact.id),
                                std::move(stdio), Descriptor());
}

void Fleet::on_launched() {
  launched_ = true;
  for (auto& slot : slots_) {
    if (slot.process) slot.process->forget_errors();
  }
}

void Fleet::reap() {
  const bool any_child = reap_children([this](pid_t pid, int status) {
    const auto slot = std::find_if(slots_.begin(), slots_.end(),
                                   [&](const Slot& known) { return known.alive && known.process->pid() == pid; });
    if (slot != slots_.end()) on_exit(*slot, status);
  });
  const bool any_carrier = std::any_of(slots_.begin(), slots_.end(), [](const Slot& slot) { return slot.alive; });
  // A killed srun leaves a child that gives the step and the allocation back, so orphans get their time then.
  const bool any_srun =
      std::any_of(slots_.begin(), slots_.end(), [](const Slot& slot) { return slot.carrier->via == Via::kSrun; });
  if (!on_gone_ || any_carrier || (any_child && any_srun)) return;
  escalation_.stop();
  std::exchange(on_gone_, {})();
}

void Fleet::dismiss(bool node_lost, std::function<void()> on_gone) {
  dismissed_ = true;
  on_gone_ = std::move(on_gone);
  for (auto& slot : slots_) {
    if (!slot.alive) continue;
    slot.process->close_stdio();
    slot.kept_stdio.close();
    if (slot.announcements == 0 && slot.carrier->via != Via::kLocal) kill(slot.process->pid(), SIGTERM);
  }
  escalation_.start(node_lost ? kTimeAfterSignal : kTimeToLeave);
  reap();
}

std::string Fleet::last_words(int agent) const {
  if (agent >= std::ssize(slot_of_agent_) || slot_of_agent_[agent] == SIZE_MAX) return {};  // It joined.
  const Slot& slot = slots_[slot_of_agent_[agent]];
  return slot.process ? slot.process->recent_errors() : "";
}

void Fleet::watch(Slot& slot, StartedCarrier started) {
  slot.process = std::make_unique<CarrierProcess>(
      std::move(started),
      CarrierProcess::Handlers{.on_output_line = [this, &slot](auto line) { on_output_line(slot, line); },
                               .on_error_line = [this, &slot](auto line) { on_error_line(slot, line); }});
  slot.alive = true;
  ++connecting_;
}

void Fleet::on_output_line(Slot& slot, std::string_view line) {
  const auto announcement = decode_announcement(line);
  if (!announcement) {
    slot.process->remember(line);
    return handlers_.on_detail(format("{} says: {}", describe(slot), printable(line)));
  }
  if (announcement->protocol != kProtocol) {
    return handlers_.on_failure(
        {format("version mismatch: {} has dlrun {} (protocol {}), but this host has {} (protocol {})",
                slot.carrier->via == Via::kSrun ? announcement->name : describe(slot), announcement->release,
                announcement->protocol, kRelease, kProtocol),
         "install one release on every node, or name a matching dlrun with --remote-dlrun"});
  }
  const auto agent = identify(slot, *announcement);
  if (!agent || announced_[*agent]) {
    return handlers_.on_failure({format("an agent that the plan has no place for started on {}", announcement->name),
                                 "check that no --slurm-arg changes the nodes or the number of tasks"});
  }
  announced_[*agent] = true;
  if (slot.announcements++ == 0) {
    slot.process->write(encode_bootstrap(bootstrap_));
    --connecting_;
  }
  handlers_.on_announced(*agent, *announcement);
  start();
}

void Fleet::on_error_line(Slot& slot, std::string_view line) {
  if (dismissed_) return;
  if (slot.carrier->via != Via::kSrun) {
    return handlers_.on_detail(format("{} says: {}", describe(slot), printable(line)));
  }
  if (!launched_) {
    if (auto failure = explain_failed_task(line, slot.process->recent_errors())) {
      return handlers_.on_failure(std::move(*failure));
    }
  }
  (is_srun_notice(line) ? handlers_.on_notice : handlers_.on_detail)(printable(line));
}

void Fleet::on_exit(Slot& slot, int status) {
  slot.alive = false;
  slot.process->drain();
  if (dismissed_) return;
  if (!launched_) return handlers_.on_failure(explain_exit(slot, status));
  // Slurm ends the step in answer, and the ranks' deaths would be taken for the cause.
  if (slot.carrier->via == Via::kSrun && WIFSIGNALED(status)) {
    handlers_.on_failure({format("srun {}, which ends the job", describe_wait_status(status))});
  }
}

std::optional<int> Fleet::identify(const Slot& slot, const Announcement& announcement) const {
  const auto& agents = slot.carrier->agents;
  if (agents.size() == 1) return agents[0];
  if (slot.carrier->queues) {
    return announcement.index < std::ssize(agents) ? std::optional(agents[announcement.index]) : std::nullopt;
  }
  const auto named = [&](int agent) { return hosts_[agent].name == announcement.name; };
  if (announcement.index < std::ssize(agents) && named(agents[announcement.index])) return agents[announcement.index];
  const auto found = std::find_if(agents.begin(), agents.end(), named);
  return found == agents.end() ? std::nullopt : std::optional(*found);
}

std::string Fleet::describe(const Slot& slot) const {
  std::vector<std::string> names;
  for (const int agent : slot.carrier->agents) names.push_back(host_label(hosts_[agent], agent));
  return join_briefly(names);
}

Error Fleet::explain_exit(const Slot& slot, int status) const {
  const Carrier& carrier = *slot.carrier;
  const std::string errors = slot.process->recent_errors();
  if (const auto failure = slot.process->spawn_failure()) {
    return {format("cannot run {}: {}", quote(carrier.command.path), error_text(failure->error_number))};
  }
  if (carrier.via == Via::kSrun) return explain_srun_exit(describe(slot), status, errors);
  return explain_host_exit(carrier, hosts_[carrier.agents[0]], status, errors);
}

void Fleet::escalate() {
  if (++escalations_ > 2) return std::exchange(on_gone_, {})();
  for (const auto& slot : slots_) {
    if (slot.alive) kill(slot.process->pid(), escalations_ == 1 ? SIGTERM : SIGKILL);
  }
  escalation_.start(kTimeAfterSignal);
}

}  // namespace dlrun
