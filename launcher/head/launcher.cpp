#include "head/launcher.hpp"

#include <unistd.h>

#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "head/report.hpp"

namespace dlrun {
namespace {

Outcome stopped_because(std::string message) {
  return {.failure = Error{.message = std::move(message), .status = kExitSignalBase + SIGTERM}, .was_stopped = true};
}

}  // namespace

Launcher::Launcher(Setup setup)
    : Station(std::move(setup)),
      controller_(launch_.settings),
      controller_timer_([this] { perform(controller_.on_time(monotonic_now())); }),
      call_backs_(secret_, launch_.settings.timeouts.rejoin,
                  [this](int agent, Member member, std::shared_ptr<Link> link) {
                    branches_.add_child(agent);
                    branches_.attach(agent, std::move(member), std::move(link));
                  }),
      control_(launch_.settings.job, controller_,
               {.inspect =
                    [this](Inspect::Depth depth, Milliseconds limit, Inspections::Handler on_done) {
                      perform(controller_.inspect(depth, limit, std::move(on_done), monotonic_now()));
                    },
                .pass_signal = [this](int signal) { perform(controller_.on_signal(signal, monotonic_now())); },
                .stop = [this](int signal) { stop_for_owner(signal); }}) {
  if (const JobSpec& job = launch_.settings.job; job.recovery.requeue || job.frameworks.requeues_itself)
    requeuer_.emplace(launch_, [this](Milliseconds left) { on_time_running_out(left); });
}

void Launcher::begin() {
  Actions actions = controller_.begin(monotonic_now());
  if (!launch_.transport.allocate) controller_.expect_agents(monotonic_now());
  perform(std::move(actions));
}

void Launcher::perform(Actions actions) {
  std::vector<OrderEnvelope> orders;
  bool has_hung_up = false;
  const auto send_orders = [&] { branches_.send_together(std::exchange(orders, {})); };
  for (auto& action : actions) {
    std::visit(
        Overloaded{
            [&](OrderEnvelope& order) { add_order(std::move(order), orders); },
            [&](const Say& say) { console_.say(say.is_warning ? Verbosity::kQuiet : Verbosity::kNormal, say.text); },
            [&](const Launched& launched) {
              send_orders();
              on_launch(launched);
            },
            [&](CallBack& call) { call_backs_.begin(call.agent, std::move(call.member)); },
            [&](const Bypass& bypass) { branches_.bypass(bypass.agent); },
            [&](const HangUp& hang_up) {
              send_orders();
              branches_.hang_up(hang_up.agents);
              has_hung_up = true;
            },
            [&](Conclude& conclusion) {
              send_orders();
              call_backs_.cancel_all();
              control_.on_concluded();
              if (requeuer_) requeuer_->close();
              conclusion_ = std::move(conclusion);
              conclude(conclusion_.outcome, conclusion_.any_node_lost);
            },
        },
        action);
  }
  send_orders();
  controller_timer_.set(controller_.deadline());
  save_interim_report();
  if (has_hung_up && branches_.all_done()) on_branches_done();
}

void Launcher::on_announced(int agent, const std::string& name) {
  controller_.expect_agents(monotonic_now());
  controller_.on_announced(agent, name);
  controller_timer_.set(controller_.deadline());
}

void Launcher::on_report(ReportEnvelope envelope) {
  if (std::holds_alternative<Interrupted>(envelope.message)) wants_requeue_ = false;
  if (const auto* remark = std::get_if<Remark>(&envelope.message)) {
    if (!remarks_.insert(remark->text).second) return;
    console_.say(remark->is_detail ? Verbosity::kVerbose : Verbosity::kNormal,
                 format("on {}: {}", controller_.hosts().at(envelope.agent).name, remark->text));
  } else if (const auto* warning = std::get_if<Warning>(&envelope.message)) {
    if (remarks_.insert(warning->text).second) console_.say(Verbosity::kQuiet, warning->text);
  } else {
    perform(controller_.on_message(envelope, monotonic_now()));
  }
}

void Launcher::on_failure(Error error) { perform(controller_.on_failure(std::move(error), monotonic_now())); }

void Launcher::on_host_failure(int agent, Error error) {
  perform(controller_.on_host_failure(agent, std::move(error), monotonic_now()));
}

void Launcher::on_branches_done() { perform(controller_.on_branches_done(monotonic_now())); }

void Launcher::on_stop_signal(int signal) {
  wants_requeue_ = false;
  perform(controller_.on_stop_signal(signal, monotonic_now()));
}

void Launcher::stop_for_owner(int signal) {
  limit_stop();
  if (signal != SIGTERM) return on_stop_signal(signal);
  wants_requeue_ = false;
  perform(controller_.stop(stopped_because("the job was stopped by dlrun-ctl"), monotonic_now()));
}

void Launcher::on_time_running_out(Milliseconds left) {
  if (is_stopping()) return;
  const bool leaves_it_to_ranks = launch_.settings.job.frameworks.requeues_itself;
  console_.say(Verbosity::kNormal, format("Slurm's time limit is {} away; {}", describe_duration(left),
                                          leaves_it_to_ranks ? "sending SIGUSR1" : "asking the ranks to stop"));
  if (leaves_it_to_ranks) return on_user_signal(SIGUSR1);
  wants_requeue_ = true;
  limit_stop();
  perform(controller_.stop(stopped_because("the job was stopped ahead of Slurm's time limit"), monotonic_now()));
}

void Launcher::on_user_signal(int signal) { perform(controller_.on_signal(signal, monotonic_now())); }

int Launcher::on_reported(const Outcome& outcome, int status) {
  const int final_status = save_report(status);
  // A rank may have failed just before the stop.
  if (wants_requeue_ && outcome.was_stopped) {
    const Coordinator* coordinator = controller_.attempt().coordinator();
    requeuer_->finish(first_checkpoint_.value_or(""), coordinator == nullptr ? "" : coordinator->newest_checkpoint());
  }
  return final_status;
}

// Slurm kills the launcher when its KillWait is over, which may be before a slow rank's --grace is.
void Launcher::save_interim_report() {
  if (!launch_.report_path || !launch_.settings.under_slurm || has_interim_report_) return;
  const auto conclusion = controller_.foresee_conclusion();
  if (!conclusion) return;
  has_interim_report_ = true;
  write_interim_report(*launch_.report_path, launch_.settings.job, *conclusion);
}

// The job's own status stays, unless it would hide that the report is missing.
int Launcher::save_report(int status) {
  if (!launch_.report_path) return status;
  const auto written = write_report(*launch_.report_path, launch_.settings.job, status, conclusion_);
  if (!written) write_all(STDERR_FILENO, as_own_lines(written.error()));
  return written || status != 0 ? status : kExitOwnFailure;
}

void Launcher::on_launch(const Launched& launched) {
  on_launched();
  if (!first_checkpoint_) first_checkpoint_ = launched.world.resume_from;
  console_.label_ranks(launch_.settings.job, launched.plan);
  console_.say(Verbosity::kVerbose, format("job {}: {}; rank 0 is at {} port {}", launch_.settings.job.id,
                                           count_of(launched.world.size, "worker"), launched.world.master_address,
                                           launched.world.ports.master));
  for (const auto& node : launched.plan.nodes) {
    const std::string ranks = node.workers == 1
                                  ? format("rank {}", node.first_rank)
                                  : format("ranks {}-{}", node.first_rank, node.first_rank + node.workers - 1);
    console_.say(Verbosity::kVerbose, format("{}: {}, interface {}", node.host, ranks, node.interface));
  }
}

void run_launcher(const Launch& launch, std::vector<Bootstrap> bootstraps, std::vector<StartedBootstrap> started,
                  FromFront front) {
  raise_descriptor_limit();
  if (started.empty()) started = BootstrapSet::fork_local_bootstraps(bootstraps);
  const Branch agents{0, static_cast<int>(launch.settings.hosts.size())};
  _exit(Launcher({launch, std::move(bootstraps), std::move(started), agents, make_secret(), std::move(front)}).run());
}

}  // namespace dlrun
