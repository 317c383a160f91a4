#include "slurm/requeue.hpp"

#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "slurm/queue.hpp"

namespace dlrun {
namespace {

// For killing what outlasts the grace period, the report, and a busy controller.
constexpr Milliseconds kRequeueMargin = 30 * kSecond;
constexpr Milliseconds kTimeForScontrol = kMinute;
constexpr int kMostBlindRequeues = 20;

Error needs_batch_job(const std::string& instead) {
  return {"--requeue needs a Slurm batch job, and " + instead, "run dlrun in a script under sbatch, or leave it out"};
}

}  // namespace

Result<BatchJob> own_batch_job(const Environment& environment) {
  const auto text = [&](const char* name) { return lookup(environment, name).value_or(""); };
  BatchJob job{text("SLURM_JOB_ID"), parse_in_range(text("SLURM_RESTART_COUNT"), 0, INT_MAX).value_or(0),
               kMostBlindRequeues};
  if (!parse_natural(job.name)) return needs_batch_job("this is no Slurm job");
  if (parse_natural(text("SLURM_ARRAY_JOB_ID")) && parse_natural(text("SLURM_ARRAY_TASK_ID")))
    job.name = format("{}_{}", text("SLURM_ARRAY_JOB_ID"), text("SLURM_ARRAY_TASK_ID"));
  if (const auto chosen = lookup(environment, "DLRUN_MAX_REQUEUES")) {
    const auto most = parse_in_range(*chosen, 0, INT_MAX);
    if (!most)
      return Error{format("DLRUN_MAX_REQUEUES cannot be {}", quote(*chosen)), "give a whole number, or unset it"};
    job.most_blind_requeues = *most;
  }
  return job;
}

Milliseconds requeue_lead(Milliseconds grace) { return grace + kRequeueMargin; }

Result<std::string> check_requeue(Milliseconds grace, const Environment& environment) {
  const auto own = own_batch_job(environment);
  if (!own) return own.error();
  for (const char* name : {"squeue", "scontrol"}) {
    if (const auto tool = slurm_tool({name}, environment); !tool)
      return Error{"--requeue cannot work: " + tool.error().message, tool.error().hint};
  }
  // A controller that is busy now is no reason to lose the job's turn.
  const auto parts = ask_queue("--jobs=" + own->name, environment);
  if (!parts) return format("--requeue: cannot check job {} yet: {}", own->name, parts.error().message);

  std::optional<Milliseconds> limit;
  for (const QueuedJob& part : *parts) {
    if (!part.is_batch) return needs_batch_job(format("job {} is interactive", own->name));
    if (!part.may_requeue) {
      return Error{format("--requeue: Slurm does not allow job {} to be requeued", own->name),
                   "submit it with #SBATCH --requeue"};
    }
    limit = sooner(limit, part.time_limit);
  }
  if (!limit) return format("--requeue has no effect while job {} has no time limit", own->name);
  if (*limit > requeue_lead(grace)) return std::string();
  return Error{
      format("--requeue would end the run {} before its time limit of {} (--grace and {}), which leaves no time",
             describe_duration(requeue_lead(grace)), describe_duration(*limit), describe_duration(kRequeueMargin)),
      "ask for more time, or lower --grace"};
}

// A script that saves in its own way may be making progress, or starting from nothing each time.
std::string why_not_to_requeue(const BatchJob& job, bool has_saved, bool has_resumed) {
  if (has_saved) return "";
  if (has_resumed) return "this run committed no checkpoint after the one that it resumed from";
  if (job.requeues < job.most_blind_requeues) return "";
  return format("it has been requeued {}, and dlrun has seen no checkpoint; DLRUN_MAX_REQUEUES allows more",
                count_of(job.requeues, "time"));
}

Result<> requeue(const BatchJob& job, const Environment& environment) {
  const auto command = slurm_tool({"scontrol", "requeue", "Incomplete", job.name}, environment);
  if (!command) return command.error();
  const ToolResult result = run_tools({*command}, kTimeForScontrol).at(0);
  if (result.problem.empty()) return Done{};
  return Error{format("job {} was not requeued: {}", job.name, result.problem), "submit it again to resume"};
}

}  // namespace dlrun
