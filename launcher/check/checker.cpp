#include "check/checker.hpp"

#include <unistd.h>

#include <csignal>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "check/checkup.hpp"
#include "head/station.hpp"
#include "hosts/host_list.hpp"

namespace dlrun {
namespace {

class Checker : public Station {
 public:
  Checker(Setup setup, bool as_json)
      : Station(std::move(setup)),
        as_json_(as_json),
        checkup_(launch_.settings, monotonic_now(), wall_clock_now() - monotonic_now(), launch_.transport.allocate),
        timer_([this] { tell([] {}); }) {}

 private:
  void begin() override {
    tell([] {});
  }
  void on_announced(int agent, const std::string& name) override {
    tell([&] { checkup_.on_announced(agent, name); });
  }
  void on_report(ReportEnvelope envelope) override {
    tell([&] { checkup_.on_report(envelope); });
  }
  void on_failure(Error error) override {
    tell([&] { checkup_.give_up(std::move(error)); });
  }
  void on_host_failure(int agent, Error error) override {
    tell([&] { checkup_.on_unreachable(agent, std::move(error)); });
  }
  void on_tasks_failed(const std::string& nodes, Error error) override {
    const auto names = expand_host_list(nodes);
    tell([&] { names && !names->empty() ? checkup_.on_tasks_failed(*names, error) : checkup_.give_up(error); });
  }
  void on_branches_done() override {}
  void on_user_signal(int /*signal*/) override {}
  void on_impatience() override {}
  bool is_stopping() const override { return has_concluded(); }

  void on_stop_signal(int signal) override {
    if (!has_concluded()) conclude(stopped_by_signal(signal, ""), true);
  }

  void tell(const std::function<void()>& event) {
    if (has_concluded()) return;
    checkup_.set_time(monotonic_now());
    event();
    for (const auto& order : checkup_.take_orders()) branches_.send(order);
    timer_.set(checkup_.deadline());
    if (checkup_.is_done()) show();
  }

  void show() {
    const Checklist& checklist = checkup_.checklist();
    const auto& nodes = checkup_.nodes();
    const auto preview = checkup_.preview();
    std::string plan;
    const auto add = [&plan](std::string_view piece) { plan += piece; };
    if (preview) (as_json_ ? write_preview_as_json : write_preview_as_table)(launch_, *preview, add);
    const std::string text = as_json_ ? format("{{\"check\":{},\n{}", checklist_as_json(checklist, nodes),
                                               preview ? plan.substr(1) : "\"version\":1,\"ranks\":null}\n")
                                      : plan + (preview ? "\n" : "") + checklist_as_table(checklist, nodes);
    console_.write({0, Stream::kOut, text});

    Outcome outcome;
    if (const auto failures = checklist.count(Checklist::Level::kFailed))
      outcome.failure = Error{"--check found " + count_of(failures, "problem")};
    conclude(outcome, std::any_of(nodes.begin(), nodes.end(), [](const CheckedNode& node) { return node.is_gone; }));
  }

  bool as_json_;
  Checkup checkup_;
  Timer timer_;
};

}  // namespace

Result<int> run_check(Launch launch, bool as_json, const Environment& environment) {
  if (launch.meeting) {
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
    raise_descriptor_limit();
    auto forked = BootstrapSet::fork_local_bootstraps(*bootstraps);
    const Branch agents{0, static_cast<int>(launch.settings.hosts.size())};
    _exit(Checker({launch, std::move(*bootstraps), std::move(forked), agents, make_secret(), std::move(front)}, as_json)
              .run());
  });
}

}  // namespace dlrun
