#include "features/check/check_runner.hpp"

#include <unistd.h>

#include "machine/preparation.hpp"
#include "os/interfaces.hpp"
#include "workers/child_messages.hpp"

namespace dlrun {

CheckRunner::CheckRunner(AgentContext& agent)
    : contact_(agent.contact),
      report_(agent.report),
      sync_(agent.lasting<NodeSync>()),
      setup_(agent.lasting<NodeSetup>()) {
  agent.on_leave.emplace_back([this] {
    if (!mark_.empty()) unlink(mark_.c_str());
  });
}

void CheckRunner::run(CheckOrder order) {
  if (order.test == Test::kClock) return report_(CheckAnswer{.test = order.test, .time = wall_clock_now()});
  if (order.test == Test::kContact) {
    job_ = order.job.value_or(JobSpec());
    adopt_umask(job_);
    environment_ = own_node_environment(job_);
    return report_(
        Ready{.interfaces = list_interfaces(), .contact = contact_, .cpus = static_cast<int>(own_cpus().size())});
  }
  if (order.test == Test::kSetup) return job_.sync.directory.empty() ? set_up() : get_snapshot();
  order.job = job_;
  if (order.test != Test::kAllReduce) return start(order, {});
  std::erase_if(all_reduces_, [&](const CheckOrder& waiting) { return waiting.round < order.round; });
  all_reduces_.push_back(std::move(order));
  start_all_reduces();
}

void CheckRunner::get_snapshot() {
  syncing_ = sync_.provide(job_, "the node", [this](Result<JobSpec> job) {
    if (!job) return report_(CheckAnswer{.test = Test::kSetup, .complaints = {{Subject::kSetup, job.error()}}});
    job_ = std::move(*job);
    set_up();
  });
}

void CheckRunner::set_up() {
  setup_.apply(job_, "the node", report_, [this](Result<JobSpec> job) {
    if (!job) return report_(CheckAnswer{.test = Test::kSetup, .complaints = {{Subject::kSetup, job.error()}}});
    job_ = std::move(*job);
    adopt_umask(job_);
    environment_ = own_node_environment(job_);
    report_(CheckAnswer{.test = Test::kSetup});
  });
}

void CheckRunner::start_all_reduces() {
  if (all_reduces_.empty()) return;
  bool must_wait = false;
  for (CheckChild& child : children_) {
    if (child.test != Test::kAllReduce || child.round == all_reduces_[0].round || child.socket->has_ended()) continue;
    kill(child.pid, SIGKILL);
    must_wait = child.is_done = true;
  }
  if (must_wait) return;
  for (CheckOrder& order : std::exchange(all_reduces_, {})) {
    for (const auto& variables : std::exchange(order.ranks, {})) start(order, variables);
  }
}

void CheckRunner::start(const CheckOrder& order, const Environment& variables) {
  Command command{"/proc/self/exe", {"dlrun", std::string(kCheckChildFlag)}, variables};
  for (const auto& name : order.defaults) {
    if (environment_.contains(name)) command.environment.erase(name);
  }
  command.environment.insert(environment_.begin(), environment_.end());
  command.limits = own_node_limits(job_);
  auto [own_end, other_end] = make_socket_pair();
  const Descriptor null = open_null();
  CheckChild& child = children_.emplace_back(order, spawn(command, {other_end.get(), null.get(), null.get()}).pid);
  child.socket.emplace(std::move(own_end), [this, &child] { receive(child); });
  child.socket->send(encode_child_message(order));
}

void CheckRunner::receive(CheckChild& child) {
  child.socket->receive();
  while (auto answer = take_child_message<CheckAnswer>(child.socket->incoming())) {
    child.is_done = answer->is_final;
    if (answer->test == Test::kMark) mark_ = answer->text;
    report_(std::move(*answer));
  }
  if (!child.socket->has_ended()) return;
  start_all_reduces();
  if (std::exchange(child.is_done, true)) return;
  const Subject subject = child.test == Test::kDevices     ? Subject::kGpus
                          : child.test == Test::kNetwork   ? Subject::kNetwork
                          : child.test == Test::kAllReduce ? Subject::kAllReduce
                                                           : Subject::kProgram;
  const Error crash{"the test crashed", "try nvidia-smi on the node, and read its kernel log with dmesg"};
  report_(CheckAnswer{.test = child.test, .complaints = {{subject, crash}}, .round = child.round});
}

void obey(AgentContext& agent, CheckOrder order) { agent.lasting<CheckRunner>().run(std::move(order)); }

}  // namespace dlrun
