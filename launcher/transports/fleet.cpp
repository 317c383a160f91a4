#include "transports/fleet.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descendants.hpp"

namespace dlrun {
namespace {

constexpr int kMostConnecting = 64;
constexpr int kSshOwnFailure = 255;
constexpr Milliseconds kTimeToLeave = 5 * kSecond;
constexpr Milliseconds kTimeAfterSignal = kSecond;

bool mentions(std::string_view line, std::string_view words) { return line.find(words) != std::string_view::npos; }

Error missing_dlrun(const std::string& where, const std::string& evidence) {
  return {format("dlrun was not found on {}{}", where, evidence),
          "install it at the same path or on PATH on every node, or name it with --remote-dlrun"};
}

}  // namespace

std::vector<StartedCarrier> Fleet::fork_local_carriers(const std::vector<Carrier>& carriers) {
  std::vector<StartedCarrier> forked(carriers.size());
  for (std::size_t index = 0; index < carriers.size(); ++index) {
    if (carriers[index].via == Via::kLocal) forked[index] = start_carrier(carriers[index]);
  }
  return forked;
}

Fleet::Fleet(const std::vector<Carrier>& carriers, std::vector<StartedCarrier> forked, const std::vector<Host>& hosts,
             Bootstrap bootstrap, Handlers handlers)
    : hosts_(hosts),
      bootstrap_(bootstrap),
      handlers_(std::move(handlers)),
      slots_(carriers.size()),
      slot_of_agent_(hosts.size()),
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

std::shared_ptr<Link> Fleet::link_to(int agent, const Contact& contact) {
  const Slot& slot = slots_[slot_of_agent_[agent]];
  Descriptor stdio = slot.carrier->mode.link_on_stdio ? slot.process->take_stdio() : Descriptor();
  if (!stdio) return nullptr;
  return std::make_shared<Link>(slot.carrier->mode.forked
                                    ? Channel::private_pair()
                                    : Channel(Channel::Role::kCaller, bootstrap_.secret, contact.id),
                                std::move(stdio), Descriptor());
}

void Fleet::on_launched() {
  launched_ = true;
  for (auto& slot : slots_) slot.process->forget_errors();
}

void Fleet::reap() {
  const bool any_child = reap_children([this](pid_t pid, int status) {
    const auto slot = std::find_if(slots_.begin(), slots_.end(),
                                   [&](const Slot& known) { return known.alive && known.process->pid() == pid; });
    if (slot != slots_.end()) on_exit(*slot, status);
  });
  // A killed srun leaves a child that tells Slurm, so orphans get a moment then.
  const bool any_carrier = std::any_of(slots_.begin(), slots_.end(), [](const Slot& slot) { return slot.alive; });
  if (!on_gone_ || any_carrier || (any_child && escalations_ == 2)) return;
  escalation_.stop();
  std::exchange(on_gone_, {})();
}

void Fleet::dismiss(bool node_lost, std::function<void()> on_gone) {
  dismissed_ = true;
  on_gone_ = std::move(on_gone);
  for (auto& slot : slots_) {
    if (!slot.alive) continue;
    slot.process->close_stdio();
    if (slot.announcements == 0 && slot.carrier->via != Via::kLocal) kill(slot.process->pid(), SIGTERM);
  }
  escalation_.start(node_lost ? kTimeAfterSignal : kTimeToLeave);
  reap();
}

std::string Fleet::last_words(int agent) const {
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
  if (!announcement) return handlers_.on_detail(format("{} says: {}", describe(slot), printable(line)));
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
  if (slot.carrier->via != Via::kSrun)
    return handlers_.on_detail(format("{} says: {}", describe(slot), printable(line)));

  // srun outlives a task that fails to start, and tells of it only as "srun: error: n2: task 1: Exited with ...".
  constexpr std::string_view kError = "srun: error: ";
  if (!launched_ && line.starts_with(kError) && mentions(line, ": task")) {
    const std::string nodes = printable(line.substr(kError.size(), line.find(": task") - kError.size()));
    if (line.ends_with("exit code 127"))
      return handlers_.on_failure(missing_dlrun(nodes, slot.process->recent_errors()));
    return handlers_.on_failure({format("dlrun did not start on {}{}", nodes, slot.process->recent_errors()),
                                 "check that `dlrun --version` works there"});
  }
  // The queue, and Slurm's reasons for ending a job, are the user's business.
  const bool of_queue = mentions(line, "queued") || mentions(line, "allocated") || mentions(line, "retrying");
  const bool of_end = mentions(line, "CANCELLED") || mentions(line, "oom");
  (of_queue || of_end ? handlers_.on_notice : handlers_.on_detail)(printable(line));
}

void Fleet::on_exit(Slot& slot, int status) {
  slot.alive = false;
  slot.process->drain();
  if (!launched_ && !dismissed_) handlers_.on_failure(explain_exit(slot, status));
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
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  if (const auto failure = slot.process->spawn_failure()) {
    return {format("cannot run {}: {}", quote(carrier.command.path), error_text(failure->error_number))};
  }
  if (code == kExitNotFound) return missing_dlrun(describe(slot), errors);
  if (carrier.via == Via::kSrun) {
    return {format("srun {} before the job started{}", describe_wait_status(status), errors),
            "-v shows the srun command, and --slurm-arg adds to it, as in --slurm-arg=--partition=gpu"};
  }
  const Host& host = hosts_[carrier.agents[0]];
  if (code == kSshOwnFailure) {
    return {format("cannot reach {} ({}) over ssh{}", host.name, printable(host.origin), errors),
            format("check that `ssh -o BatchMode=yes {} true` works", host.name)};
  }
  return {format("dlrun did not start on {}: it {}{}", host.name, describe_wait_status(status), errors),
          "check that `dlrun --version` works there, and that the shell's start-up files do not exit"};
}

void Fleet::escalate() {
  if (++escalations_ > 2) return std::exchange(on_gone_, {})();
  for (const auto& slot : slots_) {
    if (slot.alive) kill(slot.process->pid(), escalations_ == 1 ? SIGTERM : SIGKILL);
  }
  escalation_.start(kTimeAfterSignal);
}

}  // namespace dlrun
