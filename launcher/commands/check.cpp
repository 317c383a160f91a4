#include <unistd.h>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "check/controller.hpp"
#include "commands/commands.hpp"
#include "commands/head_process.hpp"
#include "hosts/host_list.hpp"
#include "sync/relocation.hpp"

namespace dlrun {
namespace {

// Feeds the head's events to a CheckController, and prints what that finds.
class CheckCommand : public Decider {
 public:
  CheckCommand(Head& head, bool as_json)
      : head_(head),
        as_json_(as_json),
        controller_(head.launch().settings, monotonic_now(), wall_clock_now() - monotonic_now(),
                    head.launch().transport.allocate),
        timer_([this] { tell([] {}); }) {}

  void begin() override {
    tell([] {});
  }

  void handle(HeadEvent event) override {
    if (head_.has_concluded()) return;
    std::visit(Overloaded{
                   [&](const ReportEnvelope& report) { tell([&] { on_report(report); }); },
                   [&](const AgentAnnounced& it) { tell([&] { controller_.on_announced(it.agent, it.name); }); },
                   [&](const BootstrapFailed& it) { tell([&] { on_failure(it); }); },
                   [&](StopRequested it) { head_.conclude(stopped_by_signal(it.signal, ""), true); },
                   Ignore<BranchesDone, StopTimedOut, UserSignal>{},
               },
               event);
  }

  bool is_stopping() const override { return head_.has_concluded(); }

 private:
  void on_report(ReportEnvelope report) {
    const auto* progress = std::get_if<Provisioning>(&report.message);
    if (progress != nullptr && tasks_.insert(progress->task).second)
      head_.say(Verbosity::kNormal, "waiting for " + progress->task);
    if (auto* answer = std::get_if<CheckAnswer>(&report.message)) {
      for (auto& complaint : answer->complaints)
        snapshot::explain_failure(head_.launch().settings.job, complaint.error);
    }
    controller_.on_report(report);
  }

  void on_failure(const BootstrapFailed& failure) {
    if (failure.agent) return controller_.on_unreachable(*failure.agent, failure.error);
    const auto names = expand_host_list(failure.slurm_nodes);
    names && !names->empty() ? controller_.on_tasks_failed(*names, failure.error) : controller_.give_up(failure.error);
  }

  void tell(const std::function<void()>& event) {
    if (head_.has_concluded()) return;
    controller_.set_time(monotonic_now());
    event();
    for (const auto& order : controller_.take_orders()) head_.branches().send(order);
    timer_.set(controller_.deadline());
    if (controller_.is_done()) show();
  }

  void show() {
    const CheckResults& results = controller_.results();
    const auto& nodes = controller_.nodes();
    const auto preview = controller_.preview();
    std::string plan;
    const auto add = [&plan](std::string_view piece) { plan += piece; };
    if (preview) (as_json_ ? write_preview_as_json : write_preview_as_table)(head_.launch(), *preview, add);
    const std::string text = as_json_ ? format("{{\"check\":{},\n{}", results_as_json(results, nodes),
                                               preview ? plan.substr(1) : "\"version\":1,\"ranks\":null}\n")
                                      : plan + (preview ? "\n" : "") + results_as_table(results, nodes);
    head_.show({0, Stream::kOut, text});

    Outcome outcome;
    if (const auto failures = results.count(CheckResults::Level::kFailed))
      outcome.failure = Error{"--check found " + count_of(failures, "problem")};
    head_.conclude(outcome,
                   std::any_of(nodes.begin(), nodes.end(), [](const CheckedNode& node) { return node.is_gone; }));
  }

  Head& head_;
  bool as_json_;
  CheckController controller_;
  std::set<std::string> tasks_;  // Those that the user has been told of.
  Timer timer_;
};

}  // namespace

Result<int> run_check(Launch launch, bool as_json, const Environment& environment) {
  if (launch.rendezvous) {
    return Error{"--check cannot be used where each node runs a dlrun of its own",
                 "run one dlrun --check in the allocation or with a host list, or check each node alone"};
  }
  launch.transport.fan_out = kMaxHosts;  // In a tree, a bad node would hide its branch.
  launch.settings.timeouts.rejoin = 0;
  launch.settings.job.streams.input_rank.reset();
  launch.style = {.verbosity = launch.style.verbosity};
  auto bootstraps = plan_bootstraps(launch.settings, launch.ways, launch.transport, "dlrun-check", environment);
  if (!bootstraps) return bootstraps.error();
  return run_front(launch, [&](FromFront front) {
    HeadProcess process(set_up_head(launch, std::move(*bootstraps)), std::move(front));
    CheckCommand check(process.head(), as_json);
    _exit(process.run(check));
  });
}

}  // namespace dlrun
