#include "ctl/search.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "slurm/allocation.hpp"
#include "slurm/queue.hpp"

namespace dlrun::ctl {
namespace {

// Each look costs the controller a step.
constexpr std::size_t kMostJobsToSearch = 16;

// A job that began inside a Slurm job has an id such as 120-3fa9c2d1e07b.
std::string slurm_part_of(const std::string& id) {
  const auto dash = id.find('-');
  return dash == std::string::npos ? "" : id.substr(0, dash);
}

// Slurm gives the name that the controller finds for the caller's address, or else the address itself.
bool is_here(const std::string& host) {
  static const OwnNames own_names;
  return split(host, '.')[0] == split(own_host_name(), '.')[0] || own_names.includes(host);
}

// A launcher on a login node has its srun ask for the job, from a session of its own.
bool belongs_to(const Answer& local, const QueuedJob& queued) {
  if (slurm_part_of(local.job) == queued.number) return true;
  if (queued.is_batch || !is_here(queued.submit_host)) return false;
  const auto srun = read_process_status(queued.submit_session);
  return srun && srun->parent == local.launcher;
}

class JobSearch {
 public:
  explicit JobSearch(std::string name) : name_(std::move(name)), local_(ask_here("", {"describe"})) {}

  Findings run(bool here_only) {
    const bool is_local_id =
        std::any_of(local_.begin(), local_.end(), [&](const Answer& local) { return local.job == name_; });
    if (!here_only && !is_local_id) read_queue();
    for (const auto& local : local_) add_local(local);
    std::erase_if(queue_, [&](const QueuedJob& queued) { return !is_worth_a_look(queued); });
    if (queue_.size() > kMostJobsToSearch) {
      found_.gaps.push_back(
          format("{} Slurm jobs of yours are running, too many to look into; name one", queue_.size()));
      return std::move(found_);
    }
    look(false);
    // Under `srun dlrun`, the launcher is on the step's first node, which need not be the job's.
    if (!name_.empty() && found_.jobs.empty() && found_.gaps.empty()) look(true);
    return std::move(found_);
  }

 private:
  void read_queue() {
    const Environment environment = current_environment();
    if (!slurm_is_configured(environment)) return;
    auto queue = ask_queue(format("--user={}", geteuid()), environment);
    if (queue) queue_ = std::move(*queue);
    if (!queue) found_.gaps.push_back("cannot list your Slurm jobs: " + queue.error().message);
  }

  bool names(const QueuedJob& queued) const { return name_ == queued.number || name_ == queued.label; }

  void add_local(const Answer& local) {
    const auto queued =
        std::find_if(queue_.begin(), queue_.end(), [&](const QueuedJob& it) { return belongs_to(local, it); });
    const bool is_queued = queued != queue_.end();
    if (name_.empty() || name_ == local.job || name_ == slurm_part_of(local.job) || (is_queued && names(*queued)))
      found_.jobs.push_back({local, is_queued ? queued->label : slurm_part_of(local.job)});
  }

  bool is_worth_a_look(const QueuedJob& queued) {
    if (!name_.empty() && !names(queued) && slurm_part_of(name_) != queued.number) return false;
    const auto is_found_here = [&](const FoundJob& job) { return job.slurm_job == queued.label; };
    if (std::any_of(found_.jobs.begin(), found_.jobs.end(), is_found_here)) return false;
    if (queued.state != "RUNNING") {
      found_.notes.push_back(format("Slurm job {} is {}", queued.label, to_lower(queued.state)));
    } else if (!queued.is_batch && !is_here(queued.submit_host)) {
      found_.notes.push_back(format("Slurm job {} was started from {}; try there", queued.label, queued.submit_host));
    }
    return queued.state == "RUNNING";
  }

  void look(bool on_all_nodes) {
    std::vector<Route> routes;
    for (const auto& queued : queue_) {
      const std::string& job = queued.label.find('+') == std::string::npos ? queued.number : queued.label;
      routes.push_back(on_all_nodes ? Route{job, "", queued.nodes} : Route{job, queued.first_host});
    }
    const auto results = ask_through_slurm(routes, "", {"describe"});
    for (std::size_t index = 0; index < results.size(); ++index) {
      const QueuedJob& queued = queue_[index];
      const auto& [answers, problem] = results[index];
      if (answers.empty() && !problem.empty())
        found_.gaps.push_back(format("cannot look into Slurm job {}: {}", queued.label, problem));
      // The node may hold the user's other jobs too.
      for (const auto& [node, answer] : answers) {
        if (slurm_part_of(answer.job) == queued.number && (name_.empty() || names(queued) || name_ == answer.job))
          found_.jobs.push_back({answer, queued.label, Route{routes[index].slurm_job, node}});
      }
    }
  }

  const std::string name_;
  const std::vector<Answer> local_;
  std::vector<QueuedJob> queue_;
  Findings found_;
};

}  // namespace

Findings find_jobs(const std::string& name, bool here_only) { return JobSearch(name).run(here_only); }

}  // namespace dlrun::ctl
