#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <exception>

#include "agent/node_head.hpp"
#include "base/format.hpp"
#include "bootstrap/container.hpp"
#include "bootstrap/ssh_relay.hpp"
#include "check/node_tests.hpp"
#include "cli/parse.hpp"
#include "commands/commands.hpp"
#include "commands/head_step.hpp"
#include "commands/nested.hpp"
#include "container/plan.hpp"
#include "ctl/connection.hpp"
#include "features/check/check_runner.hpp"
#include "features/gpu_watch/sensor_process.hpp"
#include "machine/discovery.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/signals.hpp"
#include "protocol/version.hpp"
#include "rendezvous/handover.hpp"
#include "workers/setup_child.hpp"

namespace dlrun {
namespace {

// Exceptions stand for an exhausted machine. Whichever of dlrun's processes meets one just exits; its watchdog or its
// child then ends the job.
[[noreturn]] void exit_on_exception() {
  try {
    if (const auto thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {  // There may be no memory to build a message in.
    write_all(STDERR_FILENO, "dlrun: out of memory\ndlrun: hint: check the free memory, and ulimit -v\n");
  } catch (const std::exception& exception) {
    fail({exception.what(), "check the free memory, and the limits that ulimit -a shows"});
  }
  _exit(kExitOwnFailure);
}

// Otherwise the next descriptor that is opened would be taken for a standard stream.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

// By default, each thread maps a heap of its own, and passing output on shrinks and grows the heap all the time.
void tune_heap() {
  constexpr int kKeptBytes = 1 << 20;
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, kKeptBytes);
  mallopt(M_MMAP_THRESHOLD, kKeptBytes / 2);
}

int run_agent(AgentMode mode, bool was_sent) {
  block_signals();
  // The head knows only what its client is called.
  mode.inside_ssh = mode.inside_ssh && process_name(getppid()).starts_with("sshd");
  if (was_sent) adopt_staged_copy(parent_of(parent_of(own_executable())));
  const auto container = lookup(current_environment(), kContainerVariable);
  const int status = mode.ssh_relay ? run_ssh_relay()
                     : container    ? run_node_in_container(mode, *container)
                                    : run_node(mode);
  remove_staged_copy();
  return status;
}

int run(const std::vector<std::string>& words) {
  std::set_terminate(exit_on_exception);
  tune_heap();
  if (const auto name = slurm_command_of_link()) return fail(run_with_original_environment(*name, words));
  fill_closed_streams();
  const bool was_sent = words.size() == 2 && words[1] == kSentFlag;
  if ((words.size() == 1 || was_sent) && words[0].starts_with(kAgentFlag))
    return run_agent(parse_agent_flag(words[0]), was_sent);
  if (words.size() == 1 && words[0].starts_with(kDiscoveryFlag)) return run_discovery_child(words[0]);
  if (words.size() == 1 && words[0].starts_with(kHeadFlag)) return run_head_step(words[0].substr(kHeadFlag.size()));
  if (words.size() == 1 && words[0].starts_with(ctl::kControlFlag))
    return ctl::relay_requests(words[0].substr(ctl::kControlFlag.size()));
  if (words.size() == 1 && words[0] == kContainedFlag) return run_contained_node();
  if (words.size() == 1 && words[0] == kNodeHeadFlag) return run_node_head();
  if (words.size() == 1 && words[0] == kNextLeaderFlag) return run_next_leader();
  if (words.size() == 1 && words[0] == kCheckChildFlag) return run_check_child();
  if (words.size() == 1 && words[0] == kSetupChildFlag) return run_setup_child();
  if (words.size() == 1 && words[0] == kShellStateFlag) return print_shell_state();
  if (words.size() == 1 && words[0] == kWatchGpusFlag) return run_sensor_child();
  if (!words.empty() && words[0] == kOriginalEnvironmentFlag)
    return fail(run_with_original_environment({words.begin() + 1, words.end()}));
  forget_outer_worker();
  const auto request = parse_command_line(words);
  if (!request) return fail(request.error());
  if (request->action == Request::Action::kHelp) return print(help_text(request->helps_with_peers));
  if (request->action == Request::Action::kVersion) return print(format("dlrun {}\n", kRelease));
  const auto status = run_request(*request);
  return status ? *status : fail(status.error());
}

}  // namespace
}  // namespace dlrun

int main(int count, char** arguments) {
  dlrun::leave_worker_libraries(arguments);
  return dlrun::run({arguments + 1, arguments + count});
}
