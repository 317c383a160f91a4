#include "machine/discovery.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/format.hpp"
#include "machine/host_hwloc.hpp"
#include "protocol/codec.hpp"

namespace dlrun {
namespace {

// Without persistence mode, a driver needs some seconds for each GPU. The limit must strike before --start-timeout
// does, since only its message can name the cause.
Milliseconds probe_limit(Milliseconds start_timeout) { return start_timeout / 2; }

bool wants_cores(const BindOptions& binding) { return binding.cpus.value_or(CpuBind::kNone) != CpuBind::kNone; }

struct Started {
  pid_t pid;
  Descriptor answer;
};

Started start_probe(const Environment& environment, const BindOptions& binding, bool for_dry_run) {
  const auto argument =
      format("{}gpus{}{}", kDiscoveryFlag, wants_cores(binding) ? ",cores" : "", for_dry_run ? ",dry-run" : "");
  const Descriptor null = open_null();
  Pipe answer = make_pipe();
  const Child child =
      spawn({"/proc/self/exe", {"dlrun", argument}, environment}, {null.get(), answer.write_end.get(), null.get()});
  return {child.pid, std::move(answer.read_end)};
}

// True at the end of the answer.
bool read_more(int pipe, std::string& answer) {
  std::array<char, 4096> buffer{};
  const auto count = read_some(pipe, buffer.data(), buffer.size());
  answer.append(buffer.data(), count.value_or(0));
  return count == 0;
}

Result<Machine> interpret(const std::string& answer, const std::string& host) {
  if (auto result = decode_discovery(answer)) return std::move(*result);
  return Error{format("the search for GPUs crashed on {}", host),
               "try nvidia-smi and lstopo there; a job that needs no GPU can pass -x CUDA_VISIBLE_DEVICES="};
}

Error wedged(const std::string& host, Milliseconds limit) {
  return {format("the GPU driver on {} did not answer within {}", host, describe_duration(limit)),
          "it may be wedged: try nvidia-smi there, and leave the node out with --exclude. The limit is half of "
          "--start-timeout"};
}

}  // namespace

// It leaves without running the libraries' exit handlers, which can take seconds.
int run_discovery_child(std::string_view argument) {
  Descriptor answer = duplicate(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // The libraries may print.
  load_hosts_hwloc();
  const auto says = [&](std::string_view word) { return argument.find(word) != std::string_view::npos; };
  write_all(answer.get(), encode_discovery(discover_machine({says(",cores"), says(",dry-run")})));
  answer.close();
  _exit(0);
}

bool needs_discovery(const Environment& environment, const BindOptions& binding) {
  return wants_cores(binding) || may_have_gpus(environment);
}

// A child that is stuck in the driver cannot be waited for; whoever reaps next finds it.
Result<Machine> discover_machine(const Environment& environment, const BindOptions& binding, bool for_dry_run,
                                 const std::string& host, Milliseconds start_timeout) {
  if (!needs_discovery(environment, binding)) return Machine();
  const Started child = start_probe(environment, binding, for_dry_run);
  std::string answer;
  do {
    pollfd readable{child.answer.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::min(probe_limit(start_timeout), kHour))) == 0) {
      kill(child.pid, SIGKILL);
      return wedged(host, probe_limit(start_timeout));
    }
  } while (!read_more(child.answer.get(), answer));
  waitpid(child.pid, nullptr, 0);
  return interpret(answer, host);
}

Discovery::Discovery(const Environment& environment, const BindOptions& binding, const std::string& host,
                     Milliseconds start_timeout, std::function<void(Result<Machine>)> on_done)
    : on_done_(std::move(on_done)),
      limit_([this, host, start_timeout] { end(wedged(host, probe_limit(start_timeout))); }) {
  pipe_ = Watch(start_probe(environment, binding, false).answer, [this, host] {
    if (read_more(pipe_.descriptor(), answer_)) end(interpret(answer_, host));
  });
  pipe_.want({.read = true});
  limit_.start(probe_limit(start_timeout));
}

// A child that hangs is killed with the agent's other descendants, as the job now ends.
void Discovery::end(Result<Machine> result) {
  pipe_ = {};
  limit_.stop();
  on_done_(std::move(result));
}

}  // namespace dlrun
