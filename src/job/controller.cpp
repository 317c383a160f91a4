#include "job/controller.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSlowStart = 10 * kSecond;
constexpr Milliseconds kSlowStop = 3 * kSecond;
constexpr Milliseconds kWaitForCulprit = 5 * kSecond;

}  // namespace

Controller::Controller(Settings settings) : settings_(std::move(settings)), agents_(settings_.hosts.size()) {}

Controller::Actions Controller::begin() {
  return {Envelope{kEveryAgent, Prepare{settings_.job, settings_.one_machine}}};
}

void Controller::expect_agents(Milliseconds now) {
  if (start_deadline_ || phase_ != Phase::kPreparing) return;
  start_deadline_ = now + settings_.timeouts.start;
  notice_time_ = now + kSlowStart;
}

void Controller::on_announced(int agent, const std::string& name) {
  agents_.at(agent).announced = true;
  if (settings_.hosts[agent].name.empty()) settings_.hosts[agent].name = name;
}

Controller::Actions Controller::on_message(const Envelope& envelope, Milliseconds now) {
  const int agent = envelope.agent;
  if (phase_ == Phase::kConcluded || agent < 0 || agent >= std::ssize(agents_)) return {};
  std::visit(
      Overloaded{
          [&](const Ready& ready) { on_ready(agent, ready, now); },
          [&](const Refused& refused) { end({refused.error}, SIGTERM, now); },
          [&](const Probed& probed) {
            if (phase_ == Phase::kProbing) follow(search_->on_probed(agent, probed), now);
          },
          [&](const Calls& calls) { coordinate(now, [&](Coordinator& it) { it.on_calls(agent, calls); }); },
          [&](const ChoreDone& done) {
            coordinate(now, [&](Coordinator& it) { it.desk().on_chore_done(agent, done); });
          },
          [&](const Exited& exited) { on_exited(exited, now); },
          [&](const Aborted& aborted) {
            if (phase_ != Phase::kRunning || aborted.rank < 0 || aborted.rank >= plan_.world_size) return;
            end(rank_aborted(aborted, plan_.node_of(aborted.rank)), SIGTERM, now);
          },
          [&](const Relay& relay) {
            if (relay.to < kEveryNode || relay.to >= std::ssize(plan_.nodes)) return;
            actions_.emplace_back(Envelope{relay.to == kEveryNode ? kEveryAgent : plan_.nodes[relay.to].agent, relay});
          },
          [&](const Interrupted& stop) { end(stopped_by_signal(stop.signal, label(agent)), SIGTERM, now); },
          [&](const Lost& lost) { on_lost(agent, lost, now); },
          [](const auto&) {},
      },
      envelope.message);
  return take_actions();
}

Controller::Actions Controller::on_failure(Error error, Milliseconds now) {
  end({std::move(error)}, SIGTERM, now);
  return take_actions();
}

Controller::Actions Controller::on_stop_signal(int signal, Milliseconds now) {
  if (signal == SIGKILL && phase_ == Phase::kStopping) {
    notice_time_.reset();
    actions_.emplace_back(Envelope{kEveryAgent, Stop{SIGKILL}});
  }
  // Ranks get the terminal's own signals, so that `except KeyboardInterrupt` works as it does without a launcher.
  const bool passed_on = signal == SIGINT || signal == SIGQUIT || signal == SIGKILL;
  end(stopped_by_signal(signal, ""), passed_on ? signal : SIGTERM, now);
  return take_actions();
}

Controller::Actions Controller::on_branches_done() {
  if (phase_ == Phase::kStopping) conclude();
  return take_actions();
}

std::optional<Milliseconds> Controller::deadline() const {
  if (phase_ == Phase::kConcluded) return std::nullopt;
  return sooner(sooner(start_deadline_, notice_time_),
                sooner(coordinator_ ? coordinator_->desk().deadline() : std::nullopt,
                       suspicion_ ? std::optional(suspicion_->until) : std::nullopt));
}

Controller::Actions Controller::on_time(Milliseconds now) {
  coordinate(now, [](Coordinator& it) { it.desk().ring_alarms(); });
  if (suspicion_ && now >= suspicion_->until) blame(Exited(suspicion_->victim), now);
  // Reading a large checkpoint back takes as long as it takes.
  if (phase_ == Phase::kOpening && coordinator_->is_hashing()) start_deadline_ = now + settings_.timeouts.start;
  if (start_deadline_ && now >= *start_deadline_) {
    end({Error{format("the job did not start within {}: {}", describe_duration(settings_.timeouts.start),
                      what_delays_start()),
               "check that those nodes are up and their file systems answer, or raise --start-timeout"}},
        SIGTERM, now);
  } else if (notice_time_ && now >= *notice_time_) {
    notice_time_.reset();
    actions_.emplace_back(
        Say{phase_ == Phase::kStopping ? what_delays_stop() : "still starting: " + what_delays_start()});
  }
  return take_actions();
}

void Controller::on_ready(int agent, const Ready& ready, Milliseconds now) {
  if (phase_ != Phase::kPreparing || agents_[agent].ready) return;
  agents_[agent] = {true, ready};
  settings_.hosts[agent].cpus = ready.cpus;
  if (++ready_count_ < agents_.size()) return;

  std::vector<Grant> grants;
  grants.reserve(agents_.size());
  for (const auto& known : agents_) grants.emplace_back(known.ready->gpus);
  auto plan = make_plan(settings_.hosts, settings_.shape, grants);
  if (!plan) return end({plan.error()}, SIGTERM, now);
  plan_ = std::move(*plan);

  std::vector<NetworkSearch::Node> nodes;
  for (const auto& node : plan_.nodes) {
    const Ready& report = *agents_[node.agent].ready;
    nodes.push_back({node.agent, node.host, report.contact, report.interfaces});
  }
  phase_ = Phase::kProbing;
  search_.emplace(std::move(nodes), settings_.interfaces, settings_.one_machine);
  follow(search_->begin(), now);
}

void Controller::follow(NetworkSearch::Step step, Milliseconds now) {
  for (auto& probe : step.probes) actions_.emplace_back(std::move(probe));
  if (!step.result) return;
  const auto& network = *step.result;
  if (!network) return end({network.error()}, SIGTERM, now);
  open_output(*network, now);
}

void Controller::open_output(const NetworkSearch::Choice& network, Milliseconds now) {
  world_ = world_of(plan_);
  world_.master_address = network[0].address;
  world_.ports = agents_[0].ready->ports;
  for (auto& node : plan_.nodes) {
    node.interface = network[node.node_rank].name;
    world_.addresses.push_back(network[node.node_rank].address);
    for (const auto& other : agents_[node.agent].ready->interfaces) {
      node.interface_is_prefix |= other.name != node.interface && other.name.starts_with(node.interface);
    }
  }
  std::map<std::string, std::string> host_at;
  for (const auto& node : plan_.nodes) {
    const auto [first, is_new] = host_at.try_emplace(network[node.node_rank].address, node.host);
    if (is_new || settings_.one_machine || first->second == node.host) continue;
    actions_.emplace_back(
        Say{format("{} and {} are one machine, so their ranks may share GPUs", first->second, node.host)});
    break;
  }
  phase_ = Phase::kOpening;
  coordinator_.emplace(settings_.job, plan_, world_.attempt);
  coordinate(now, [](Coordinator& it) { it.open(); });
}

void Controller::coordinate(Milliseconds now, const std::function<void(Coordinator&)>& event) {
  if (!coordinator_ || phase_ == Phase::kConcluded) return;
  Desk& desk = coordinator_->desk();
  desk.set_time(now);
  event(*coordinator_);
  for (auto& envelope : desk.take_envelopes()) actions_.emplace_back(std::move(envelope));
  for (auto& notice : desk.take_notices()) actions_.emplace_back(Say{std::move(notice.text), notice.is_warning});
  const auto& opened = coordinator_->opened();
  if (phase_ != Phase::kOpening || !opened) return;
  if (!*opened) return end({opened->error()}, SIGTERM, now);
  launch();
}

void Controller::launch() {
  world_.resume_from = coordinator_->resume_from();
  actions_.emplace_back(Envelope{kEveryAgent, world_});
  for (const auto& node : plan_.nodes) actions_.emplace_back(Envelope{node.agent, Start{node}});
  actions_.emplace_back(Launch{plan_, world_});
  phase_ = Phase::kRunning;
  running_.assign(plan_.world_size, true);
  running_count_ = plan_.world_size;
  start_deadline_.reset();
  notice_time_.reset();
}

void Controller::on_exited(const Exited& exited, Milliseconds now) {
  if (exited.rank < 0 || exited.rank >= std::ssize(running_) || !running_[exited.rank]) return;
  running_[exited.rank] = false;
  --running_count_;
  const bool failed = exited.code != 0 || exited.signal != 0 || exited.spawn_error;
  const auto culprit = coordinator_->desk().culprit_for(exited.rank);
  if (suspicion_) {
    if (exited.rank == suspicion_->culprit) blame(failed ? exited : Exited(suspicion_->victim), now);
  } else if (failed && phase_ == Phase::kRunning && culprit && running_[*culprit]) {
    suspicion_ = {exited, *culprit, now + kWaitForCulprit};
  } else if (failed) {
    blame(exited, now);
  } else if (running_count_ == 0) {
    end({}, 0, now);
  }
  coordinate(now, [&](Coordinator& it) { it.on_rank_exit(exited.rank); });
}

void Controller::blame(const Exited& exited, Milliseconds now) {
  suspicion_.reset();
  end(rank_failed(exited, plan_.node_of(exited.rank), exited.spawn_error ? 0 : running_count_), SIGTERM, now);
}

void Controller::on_lost(int agent, const Lost& lost, Milliseconds now) {
  if (outcome_.failure) also_lost_.push_back(label(agent));
  end(node_lost(agent, label(agent), lost.reason), SIGTERM, now);
}

// The first failure is the cause. Whatever follows it may be dlrun's own doing.
void Controller::end(Outcome outcome, int signal, Milliseconds now) {
  if (phase_ == Phase::kConcluded) return;
  if (!outcome_.failure) outcome_ = std::move(outcome);
  if (phase_ == Phase::kStopping) return;
  if (phase_ != Phase::kRunning) return conclude();  // No worker exists, and agents leave when their links close.
  phase_ = Phase::kStopping;
  notice_time_ = now + kSlowStop;
  // Slurm's own SIGTERM may be on its way to the other nodes. Stop{0} waits a moment, so that no rank gets two.
  const bool maybe_cancelled = settings_.under_slurm && outcome_.exit_status() == kExitSignalBase + SIGTERM;
  actions_.emplace_back(Envelope{kEveryAgent, Stop{maybe_cancelled ? 0 : signal}});
}

void Controller::conclude() {
  phase_ = Phase::kConcluded;
  start_deadline_.reset();
  notice_time_.reset();
  if (!also_lost_.empty() && !outcome_.failure->message.empty()) {
    outcome_.failure->message += format("\ncontact with {} was lost while the job stopped", join_briefly(also_lost_));
  }
  actions_.emplace_back(Conclude{outcome_});
}

std::string Controller::what_delays_start() const {
  if (phase_ == Phase::kProbing) return "the nodes are looking for a network that they share";
  if (phase_ == Phase::kOpening) {
    return format("{} on {}",
                  coordinator_->is_hashing() ? "verifying a checkpoint" : "waiting for the output directory",
                  coordinator_->desk().busy_hosts());
  }
  std::vector<std::string> silent;
  std::vector<std::string> busy;
  for (int agent = 0; agent < std::ssize(agents_); ++agent) {
    if (!agents_[agent].ready) (agents_[agent].announced ? busy : silent).push_back(label(agent));
  }
  if (!silent.empty()) return "no answer from " + join_briefly(silent);
  return "dlrun is running but not ready on " + join_briefly(busy);
}

std::string Controller::what_delays_stop() const {
  std::vector<std::string> ranks;
  for (std::size_t rank = 0; rank < running_.size(); ++rank) {
    if (running_[rank]) ranks.push_back(std::to_string(rank));
  }
  if (ranks.empty()) {
    const std::string hosts = coordinator_->desk().busy_hosts();
    return hosts.empty() ? "" : format("stopping: waiting for the file system on {}; Ctrl-C gives up", hosts);
  }
  // The report comes last, and the grace period is too long to leave the user guessing.
  const std::string report = outcome_.failure ? outcome_.failure->message : "";
  const std::string cause = report.substr(0, report.find_first_of(";\n"));
  return format("stopping{}: waiting up to {} (--grace) for rank{} {}, then SIGKILL",
                cause.empty() ? "" : format(" ({})", cause), describe_duration(settings_.timeouts.grace),
                ranks.size() == 1 ? "" : "s", join_briefly(ranks));
}

}  // namespace dlrun
