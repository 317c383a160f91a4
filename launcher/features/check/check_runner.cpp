#include "features/check/check_runner.hpp"

#include <unistd.h>

#include "machine/preparation.hpp"
#include "os/interfaces.hpp"
#include "variables/limits.hpp"

namespace dlrun {

CheckRunner::CheckRunner(AgentContext& agent) : contact_(agent.contact), report_(agent.report) {
  agent.on_leave.emplace_back([this] {
    if (!mark_.empty()) unlink(mark_.c_str());
  });
}

void CheckRunner::examine(Examine order) {
  if (order.test == Test::kClock) return report_(Examined{.test = order.test, .time = wall_clock_now()});
  if (order.test == Test::kContact) {
    job_ = order.job.value_or(JobSpec());
    adopt_umask(job_);
    environment_ = own_node_environment(job_);
    return report_(
        Ready{.interfaces = list_interfaces(), .contact = contact_, .cpus = static_cast<int>(own_cpus().size())});
  }
  order.job = job_;
  if (order.test != Test::kAllReduce) return start(order, {});
  for (const auto& variables : std::exchange(order.ranks, {})) start(order, variables);
}

void CheckRunner::start(const Examine& order, const Environment& variables) {
  Command command{"/proc/self/exe", {"dlrun", std::string(kExamineFlag)}, variables};
  for (const auto& name : order.defaults) {
    if (environment_.contains(name)) command.environment.erase(name);
  }
  command.environment.insert(environment_.begin(), environment_.end());
  command.limits = worker_limits(job_.user, inherited_limits());
  auto [own_end, other_end] = make_socket_pair();
  const Descriptor null = open_null();
  spawn(command, {other_end.get(), null.get(), null.get()});
  Run& run = runs_.emplace_back(order.test);
  run.socket.emplace(std::move(own_end), [this, &run] { receive(run); });
  run.socket->send(encode_for_examination(order));
}

void CheckRunner::receive(Run& run) {
  run.socket->receive();
  while (auto answer = take_from_examination<Examined>(run.socket->incoming())) {
    run.is_done = answer->is_final;
    if (answer->test == Test::kMark) mark_ = answer->text;
    report_(std::move(*answer));
  }
  if (!run.socket->has_ended() || std::exchange(run.is_done, true)) return;
  const Subject subject = run.test == Test::kDevices     ? Subject::kGpus
                          : run.test == Test::kNetwork   ? Subject::kNetwork
                          : run.test == Test::kAllReduce ? Subject::kAllReduce
                                                         : Subject::kProgram;
  const Error crash{"the test crashed", "try nvidia-smi on the node, and read its kernel log with dmesg"};
  report_(Examined{.test = run.test, .complaints = {{subject, crash}}});
}

void obey(AgentContext& agent, Examine order) { agent.lasting<CheckRunner>().examine(std::move(order)); }

}  // namespace dlrun
