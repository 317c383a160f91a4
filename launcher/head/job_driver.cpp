#include "head/job_driver.hpp"

#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "launch/report_file.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "record/folders.hpp"

namespace dlrun {
namespace {

Outcome stopped_because(std::string message) {
  return {.failure = Error{.message = std::move(message), .status = kExitSignalBase + SIGTERM}, .was_stopped = true};
}

}  // namespace

JobDriver::JobDriver(Head& head, Followers* followers, std::optional<Inheritance> inheritance)
    : head_(head),
      launch_(head.launch()),
      followers_(followers),
      inheritance_(std::move(inheritance)),
      trainings_(launch_.settings.job.id,
                 {.on_idle = [this] { perform(std::exchange(held_answers_, {})); },
                  .warn = [this](const std::string& text) { head_.say(Verbosity::kQuiet, text); }}),
      controller_(launch_.settings, trainings_.read_earlier(),
                  [this](int agent) { return head_.branches().unconfirmed(agent); }),
      controller_timer_([this] { perform(controller_.on_time(monotonic_now())); }),
      call_backs_(head.secret(), launch_.settings.timeouts.rejoin, std::bind_front(&JobDriver::attach, this)),
      kept_output_(launch_, {.send = [this](TerminalMessage message) { head_.obey(std::move(message)); },
                             .replicate = [this](const std::string& bytes) { replicate_output(bytes); },
                             .warn = [this](const std::string& text) { head_.say(Verbosity::kQuiet, text); },
                             .folders = [this] { return record_folders(); }}),
      detachment_(
          head, controller_, kept_output_, farewell_,
          {.inspect_ranks =
               [this](Milliseconds limit, Inspections::Handler on_done) {
                 perform(controller_.inspect(Inspect::Depth::kRanks, limit, std::move(on_done), monotonic_now()));
               },
           .on_ready = [this] { detach(); }}),
      control_(launch_.settings.job, controller_, journal_,
               {.inspect =
                    [this](Inspect::Depth depth, Milliseconds limit, Inspections::Handler on_done) {
                      perform(controller_.inspect(depth, limit, std::move(on_done), monotonic_now()));
                    },
                .pass_signal = [this](int signal) { handle(UserSignal{signal}); },
                .stop = [this](int signal) { stop_for_owner(signal); },
                .serve_other = std::bind_front(&JobDriver::serve_detached, this),
                .send = [this](const OrderEnvelope& order) { head_.branches().send(order); }}) {
  head.listen([this](const Notice& notice) {
    if (notice.verbosity != Verbosity::kVerbose)
      recorder_.on_message(notice.text, notice.verbosity == Verbosity::kQuiet);
  });
  if (const JobSpec& job = launch_.settings.job; job.recovery.requeue || job.frameworks.requeues_itself)
    requeuer_.emplace(launch_, [this](Milliseconds left) { on_time_running_out(left); });
}

void JobDriver::begin() {
  if (inheritance_) return inherit();
  bequeath_launch();
  detachment_.begin();
  Actions actions = controller_.begin(monotonic_now());
  if (!launch_.transport.allocate) controller_.expect_agents(monotonic_now());
  perform(std::move(actions));
}

void JobDriver::perform(Actions actions) {
  std::vector<OrderEnvelope> orders;
  bool has_hung_up = false;
  const auto send_orders = [&] { head_.branches().send_together(std::exchange(orders, {})); };
  for (auto& action : actions) {
    std::visit(
        Overloaded{
            [&](OrderEnvelope& order) {
              const auto* answer = std::get_if<HookAnswer>(&order.message);
              if (answer != nullptr && answer->connection != kAgentItself && trainings_.is_busy())
                return held_answers_.push_back(std::move(order));
              if (farewell_.holds(order)) return;
              followers_ != nullptr ? followers_->add_order(std::move(order), orders)
                                    : orders.push_back(std::move(order));
            },
            [&](const Say& say) { head_.say(say.is_warning ? Verbosity::kQuiet : Verbosity::kNormal, say.text); },
            [&](const Launched& launched) {
              send_orders();
              on_launch(launched);
            },
            [&](StoreTrainings& it) { trainings_.write(std::move(it.history)); },
            [&](const Milestone& milestone) { recorder_.on_milestone(milestone); },
            [&](CallBack& call) {
              if (followers_ != nullptr) followers_->on_call_back(call.member);
              call_backs_.begin(call.agent, std::move(call.member));
            },
            [&](const Bypass& bypass) { head_.branches().bypass(bypass.agent); },
            [&](const HangUp& hang_up) {
              send_orders();
              head_.branches().hang_up(hang_up.agents);
              has_hung_up = true;
            },
            [&](const OutputReplicated& piece) { kept_output_.on_replicated(piece.offset, piece.bytes); },
            [&](const AskWitness& order) { ask_witness(order.file); },
            [&](const TookOver&) {
              const Milliseconds silence = time_to_fence(launch_.settings.timeouts.node) - inheritance_.value().fence;
              inheritance_.reset();
              journal_.add_head(launch_.settings.head_host, Journal::HeadChange::kTookOver, silence);
              if (followers_ != nullptr) followers_->on_took_over();
            },
            [&](const NotMoved& refusal) { on_not_moved(refusal.reason); },
            [&](const Resign& resignation) { on_resigned(resignation.successor); },
            [&](const Conclude& conclusion) {
              send_orders();
              on_concluded(conclusion);
            },
        },
        action);
  }
  send_orders();
  controller_timer_.set(controller_.deadline());
  recorder_.set_queued(!controller_.attempt().has_ended() &&
                       (awaits_allocation_ || controller_.attempt().waits_for_gpus()));
  record_foreseen_end();
  if (has_hung_up && head_.branches().all_done()) handle(BranchesDone{});
  replicate_journal();
}

void JobDriver::on_concluded(const Conclude& conclusion) {
  call_backs_.cancel_all();
  control_.on_concluded();
  detachment_.on_concluded(conclusion.outcome);
  if (requeuer_) requeuer_->close();
  for (auto& line : written_files_.describe(controller_.hosts())) head_.say(Verbosity::kNormal, std::move(line));
  // Another head may be writing the same files, and would know the job's real end.
  may_go_on_elsewhere_ = conclusion.may_go_on_elsewhere;
  const bool reports_early = launch_.report_path && head_.keeps_output() && !may_go_on_elsewhere_;
  reports_early ? recorder_.on_foreseen(conclusion) : recorder_.on_concluded(conclusion);
  if (std::string line = recorder_.time_account(); !line.empty()) head_.say(Verbosity::kNormal, std::move(line));
  if (may_go_on_elsewhere_) kept_output_.abandon();
  const auto end = [this, conclusion] { farewell_.conclude(conclusion.outcome, conclusion.any_node_lost); };
  // A script that has attached expects the report as soon as it is told of the end.
  reports_early ? save_interim_report(end) : end();
}

void JobDriver::save_interim_report(const std::function<void()>& on_done) {
  background_.run(
      [path = launch_.report_path.value(), id = launch_.settings.job.id, text = recorder_.report()] {
        write_interim_report(path, id, text);
        return Done{};
      },
      [on_done](Done) { on_done(); });
}

bool JobDriver::serve_detached(const Fields& request, const Detachment::Answer& answer) {
  if (!inheritance_) return detachment_.serve(request, answer);
  answer(no_head_answer());
  return true;
}

void JobDriver::handle(HeadEvent event) {
  const Milliseconds now = monotonic_now();
  std::visit(Overloaded{
                 [&](const ReportEnvelope& envelope) { on_report(envelope); },
                 [&](const AgentAnnounced& it) {
                   if (std::exchange(awaits_allocation_, false)) recorder_.set_queued(false);
                   controller_.expect_agents(now);
                   controller_.on_announced(it.agent, it.name);
                   controller_timer_.set(controller_.deadline());
                 },
                 [&](BootstrapFailed& it) {
                   perform(it.agent ? controller_.on_host_failure(*it.agent, std::move(it.error), now)
                                    : controller_.on_failure(std::move(it.error), now));
                 },
                 [&](BranchesDone) { perform(controller_.on_branches_done(now)); },
                 [&](StopRequested it) { on_stop_signal(it.signal); },
                 [&](StopTimedOut) { perform(controller_.on_branches_done(now)); },
                 [&](UserSignal it) {
                   recorder_.on_signal(it.number);
                   perform(controller_.on_signal(it.number, now));
                 },
             },
             event);
}

void JobDriver::on_report(const ReportEnvelope& envelope) {
  if (std::holds_alternative<Interrupted>(envelope.message)) wants_requeue_ = false;
  written_files_.on_report(envelope);
  if (const auto* remark = std::get_if<Remark>(&envelope.message)) {
    if (!remarks_.insert(remark->text).second) return;
    head_.say(remark->is_detail ? Verbosity::kVerbose : Verbosity::kNormal,
              format("on {}: {}", controller_.hosts().at(envelope.agent).name, remark->text));
  } else if (const auto* call = std::get_if<ControlCall>(&envelope.message)) {
    control_.on_call(envelope.agent, *call);
  } else if (const auto* warning = std::get_if<Warning>(&envelope.message)) {
    if (remarks_.insert(warning->text).second) head_.say(Verbosity::kQuiet, warning->text);
  } else {
    Actions actions = controller_.on_message(envelope, monotonic_now());
    recorder_.on_report(envelope);
    perform(std::move(actions));
  }
}

void JobDriver::on_stop_signal(int signal) {
  recorder_.on_signal(signal);
  wants_requeue_ = false;
  perform(controller_.on_stop_signal(signal, monotonic_now()));
}

void JobDriver::stop_for_owner(int signal) {
  head_.limit_stop();
  if (signal != SIGTERM) return on_stop_signal(signal);
  recorder_.on_signal(signal);
  wants_requeue_ = false;
  perform(controller_.stop(stopped_because("the job was stopped by dlrun-ctl"), monotonic_now()));
}

// The journal may have yet to reach the output directory.
std::vector<std::string> JobDriver::record_folders() const {
  const std::string& output = launch_.settings.job.output.directory;
  const std::string id = journal_.folder().empty() ? launch_.settings.job.id : name_of(journal_.folder());
  std::vector<std::string> folders;
  for (const auto& records :
       {output.empty() ? "" : records_of_output(output), records_of_user(current_environment())}) {
    if (!records.empty()) folders.push_back(resolve_path(records, id));
  }
  return folders;
}

void JobDriver::on_time_running_out(Milliseconds left) {
  if (is_stopping()) return;
  const bool leaves_it_to_ranks = launch_.settings.job.frameworks.requeues_itself;
  head_.say(Verbosity::kNormal, format("Slurm's time limit is {} away; {}", describe_duration(left),
                                       leaves_it_to_ranks ? "sending SIGUSR1" : "asking the ranks to stop"));
  if (leaves_it_to_ranks) return handle(UserSignal{SIGUSR1});
  wants_requeue_ = true;
  head_.limit_stop();
  perform(controller_.stop(stopped_because("the job was stopped ahead of Slurm's time limit"), monotonic_now()));
}

int JobDriver::finish(const Outcome& outcome, int status) {
  if (may_go_on_elsewhere_) journal_.close_files();
  recorder_.on_end(outcome, status);
  journal_.flush();
  detachment_.finish();
  const int final_status = save_report(status);
  // A rank may have failed just before the stop.
  if (wants_requeue_ && outcome.was_stopped) {
    // A script's own save may have the name of the one that it has loaded.
    const ScriptRecovery& script = controller_.script();
    const std::string own = first_checkpoint_.value_or("");
    const bool has_saved = !script.newest_checkpoint().empty() || controller_.newest_checkpoint() != own;
    requeuer_->finish(has_saved, !own.empty() || script.has_resumed(),
                      [this](FinalNotice notice) { head_.say_finally(std::move(notice)); });
  }
  return final_status;
}

// Slurm kills the head when its KillWait is over, which may be before a slow rank's --grace is.
void JobDriver::record_foreseen_end() {
  if (!launch_.settings.under_slurm || has_foreseen_end_) return;
  const auto conclusion = controller_.foresee_conclusion();
  if (!conclusion) return;
  has_foreseen_end_ = true;
  recorder_.on_foreseen(*conclusion);
  if (launch_.report_path) save_interim_report([] {});
}

// The job's own status stays, unless it would hide that the report is missing.
int JobDriver::save_report(int status) {
  if (!launch_.report_path) return status;
  const auto written =
      write_report(*launch_.report_path, launch_.settings.job.id, recorder_.report(), may_go_on_elsewhere_);
  if (!written) head_.say_finally({written.error()});
  // The file's folder may be only on the host where the job was started.
  return written || status != 0 || is_successor_ ? status : kExitOwnFailure;
}

void JobDriver::on_launch(const Launched& launched) {
  held_answers_.clear();
  recorder_.on_launch(launched);
  const Recovery& recovery = launch_.settings.job.recovery;
  for (auto& warning :
       written_files_.on_launch(launched.plan, controller_.hosts(), recovery.spares > 0 || recovery.min_nodes))
    head_.say(Verbosity::kQuiet, std::move(warning));
  look_for_witness();
  if (!first_checkpoint_) first_checkpoint_ = launched.world.resume_from;
  head_.on_attempt_started(launched.plan, controller_.attempt().number());
  head_.say(Verbosity::kVerbose, format("job {}: {}; rank 0 is at {} port {}", launch_.settings.job.id,
                                        count_of(launched.world.size, "worker"), launched.world.master_address,
                                        launched.world.ports.master));
  for (const auto& node : launched.plan.nodes) {
    const std::string ranks = node.workers == 1
                                  ? format("rank {}", node.first_rank)
                                  : format("ranks {}-{}", node.first_rank, node.first_rank + node.workers - 1);
    head_.say(Verbosity::kVerbose, format("{}: {}, interface {}", node.host, ranks, node.interface));
  }
}

}  // namespace dlrun
