#include <fcntl.h>
#include <unistd.h>

#include <exception>

#include "agent/examiner.hpp"
#include "agent/machine_probe.hpp"
#include "agent/staged_copy.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "bootstrap/ssh_relay.hpp"
#include "check/checker.hpp"
#include "check/node_tests.hpp"
#include "cli/help.hpp"
#include "cli/join_choice.hpp"
#include "cli/parse.hpp"
#include "cli/plan_view.hpp"
#include "cli/resolve.hpp"
#include "head/head.hpp"
#include "head/head_step.hpp"
#include "head/launcher.hpp"
#include "head/nested.hpp"
#include "os/paths.hpp"
#include "os/signals.hpp"
#include "protocol/version.hpp"
#include "rendezvous/entry.hpp"

namespace dlrun {
namespace {

int fail(const Error& error) {
  write_all(STDERR_FILENO, as_own_lines(error));
  return error.status;
}

int print(std::string_view text) {
  const int problem = write_all(STDOUT_FILENO, text);
  return problem == 0 ? 0 : fail({"cannot write to stdout: " + error_text(problem)});
}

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

int show(const Request& request, const Launch& launch) {
  const auto preview = make_preview(launch);
  if (!preview) return fail(preview.error());
  for (const auto& note : preview->notes) {
    if (request.style.verbosity != Verbosity::kQuiet) write_all(STDERR_FILENO, as_own_lines(note));
  }
  constexpr std::size_t kPiece = 65536;
  std::string pending;
  (request.json ? write_preview_as_json : write_preview_as_table)(launch, *preview, [&](std::string_view text) {
    pending += text;
    if (pending.size() < kPiece) return;
    if (const int status = print(std::exchange(pending, {})); status != 0) _exit(status);
  });
  return print(pending);
}

int launch_or_show(Request request) {
  const Environment environment = current_environment();
  std::vector<Note> notes;
  undo_default_binding(environment);
  const auto outer = find_outer_launcher(environment);
  if (outer && runs_alone(request, *outer)) {
    request.via = Via::kLocal;
    if (outer->task.index == 0)
      notes.push_back({Verbosity::kNormal, format("each of {}'s {} tasks runs a job of its own on one node",
                                                  outer->name, outer->task.count)});
  }
  auto launch = resolve_launch(request, outer, environment, notes);
  const bool dry_run = request.action == Request::Action::kDryRun;
  if (!launch) return fail(launch.error());

  // The outer launcher has started dlrun several times over, and one job is wanted, unless each is told to stay put.
  if (outer && launch->transport.via != Via::kLocal && outer->task.index > 0) {
    if (!launch->meeting || dry_run) return 0;
    notes.clear();
  }
  if (outer && !launch->meeting && launch->transport.via != Via::kLocal) {
    notes.push_back({Verbosity::kNormal,
                     format("{} started {} copies of dlrun; the first runs the job", outer->name, outer->task.count)});
  }

  // On this machine alone, the agent's verdict comes as soon, and with the GPUs known.
  if (const auto fits = dry_run || launch->meeting || launch->settings.one_machine ? Done{} : check_counts(*launch);
      !fits)
    return fail(fits.error());
  for (const auto& note : notes) {
    if (note.verbosity <= request.style.verbosity) write_all(STDERR_FILENO, as_own_lines(note.verbosity, note.text));
  }
  if (dry_run) return show(request, *launch);
  if (const bool checks = request.action == Request::Action::kCheck; checks || launch->meeting) {
    const auto status =
        checks ? run_check(std::move(*launch), request.json, environment) : run_joined(std::move(*launch));
    return status ? *status : fail(status.error());
  }
  auto bootstraps =
      plan_bootstraps(launch->settings, launch->ways, launch->transport, name_of(request.program.name), environment);
  if (!bootstraps) return fail(bootstraps.error());
  if (const auto shell = shell_to_outlive(*launch, environment)) return run_front(*launch, *bootstraps, *shell);
  return run_front(*launch,
                   [&](FromFront front) { run_launcher(*launch, std::move(*bootstraps), {}, std::move(front)); });
}

int serve_launcher(AgentMode mode, bool was_sent) {
  block_signals();
  if (was_sent) adopt_staged_copy();
  const int status = mode.ssh_relay ? run_ssh_relay() : run_node(mode);
  remove_staged_copy();
  return status;
}

int run(const std::vector<std::string>& words) {
  std::set_terminate(exit_on_exception);
  if (const auto name = slurm_command_of_link()) return fail(run_with_original_environment(*name, words));
  fill_closed_streams();
  const bool was_sent = words.size() == 2 && words[1] == kSentFlag;
  if ((words.size() == 1 || was_sent) && words[0].starts_with(kAgentFlag))
    return serve_launcher(parse_agent_flag(words[0]), was_sent);
  if (words.size() == 1 && words[0].starts_with(kProbeFlag)) return run_probe(words[0]);
  if (words.size() == 1 && words[0].starts_with(kHeadFlag)) return run_head(words[0].substr(kHeadFlag.size()));
  if (words.size() == 1 && words[0] == kExamineFlag) return run_examination();
  if (!words.empty() && words[0] == kOriginalEnvironmentFlag)
    return fail(run_with_original_environment({words.begin() + 1, words.end()}));
  forget_outer_worker();
  const auto request = parse_command_line(words);
  if (!request) return fail(request.error());
  if (request->action == Request::Action::kHelp) return print(help_text(request->helps_with_peers));
  if (request->action == Request::Action::kVersion) return print(format("dlrun {}\n", kRelease));
  return launch_or_show(*request);
}

}  // namespace
}  // namespace dlrun

int main(int count, char** arguments) {
  dlrun::leave_write_guard(arguments);
  return dlrun::run({arguments + 1, arguments + count});
}
