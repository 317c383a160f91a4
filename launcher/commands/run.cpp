#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/join_choice.hpp"
#include "cli/resolve.hpp"
#include "commands/commands.hpp"
#include "commands/head_process.hpp"
#include "commands/head_step.hpp"
#include "ctl/attach.hpp"
#include "head/job_driver.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "slurm/allocation.hpp"
#include "slurm/requeue.hpp"
#include "sync/source.hpp"

namespace dlrun {
namespace {

// Refuses counts that can never fit, as far as that can be told before any node is asked.
Result<> check_counts(const Launch& launch) {
  const auto& settings = launch.settings;
  const auto plan = make_plan(settings.working_hosts(), settings.shape, std::vector<Grant>(settings.hosts.size()));
  if (!plan) return plan.error();
  return Done{};
}

snapshot::BatchRun own_batch_run(const Environment& environment) {
  const auto job = own_batch_job(environment);
  const auto shell = read_process_status(find_batch_shell(environment).value_or(0));
  if (!job || !shell) return {};
  return {job->name, job->requeues > 0, wall_clock_now() - shell->age};
}

// A job whose agents dlrun starts itself.
Result<int> run_job(const Launch& launch, const Environment& environment) {
  auto bootstraps = plan_bootstraps(launch.settings, launch.ways, launch.transport,
                                    name_of(launch.settings.job.program.name), environment);
  if (!bootstraps) return bootstraps.error();
  if (const auto shell = shell_to_outlive(launch, environment)) return run_with_head_step(launch, *bootstraps, *shell);
  const auto run_head = [&](FromFront front) {
    HeadProcess process(set_up_head(launch, std::move(*bootstraps)), std::move(front));
    JobDriver job(process.head());
    exit_promptly(process.run(job));
  };
  return run_front(launch, run_head, [&] { ctl::attach_from_start(launch.settings.job.id); });
}

}  // namespace

int fail(const Error& error) {
  write_all(STDERR_FILENO, as_own_lines(error));
  return error.status;
}

int print(std::string_view text) {
  const int problem = write_all(STDOUT_FILENO, text);
  return problem == 0 ? 0 : fail({"cannot write to stdout: " + error_text(problem)});
}

Result<int> run_request(Request request) {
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
  if (!outer) make_up_for_missing_srun(request, environment, notes);
  auto launch = resolve_launch(request, outer, environment, notes);
  const bool dry_run = request.action == Request::Action::kDryRun;
  if (!launch) return launch.error();

  // The outer launcher has started dlrun several times over, and one job is wanted, unless each is told to stay put.
  if (outer && launch->transport.via != Via::kLocal && outer->task.index > 0) {
    if (!launch->rendezvous || dry_run) return 0;
    notes.clear();
  }
  if (outer && !launch->rendezvous && launch->transport.via != Via::kLocal) {
    notes.push_back({Verbosity::kNormal,
                     format("{} started {} copies of dlrun; the first runs the job", outer->name, outer->task.count)});
  }

  // On this machine alone, the agent's answer comes as soon, and with the GPUs known.
  if (const auto fits = dry_run || launch->rendezvous || launch->settings.one_machine ? Done{} : check_counts(*launch);
      !fits)
    return fits.error();
  for (const auto& note : notes) {
    if (note.verbosity <= request.style.verbosity) write_all(STDERR_FILENO, as_own_lines(note.verbosity, note.text));
  }
  JobSpec& job = launch->settings.job;
  const bool syncs = !job.sync.directory.empty();
  if (const auto fits = syncs && dry_run ? snapshot::measure(job, environment) : Done{}; !fits) return fits.error();
  if (dry_run) return run_dry(*launch, request.json);
  const auto kept_snapshot = syncs ? snapshot::take(job, environment, own_batch_run(environment)) : snapshot::Taken();
  if (!kept_snapshot) return kept_snapshot.error();
  for (const auto& remark : kept_snapshot->remarks) {
    if (request.style.verbosity >= Verbosity::kNormal)
      write_all(STDERR_FILENO, as_own_lines(Verbosity::kNormal, remark));
  }
  if (request.action == Request::Action::kCheck) return run_check(std::move(*launch), request.json, environment);
  return launch->rendezvous ? run_joined(std::move(*launch)) : run_job(*launch, environment);
}

}  // namespace dlrun
