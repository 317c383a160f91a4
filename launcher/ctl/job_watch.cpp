#include "ctl/job_watch.hpp"

#include "base/format.hpp"

namespace dlrun::ctl {

Error JobWatch::silence() const { return {format("job {} does not answer", id_), "dlrun-ctl status tells why"}; }

JobWatch::Look JobWatch::look() {
  if (auto answer = connection_->ask({"status", "json"})) {
    Fields& fields = *answer;
    fields.resize(3);
    return fields[0] == "ok" ? Look(std::move(fields[1])) : Error{fields[1], fields[2]};
  }
  // While the job has no head, its agents are found.
  const Findings found = find_jobs(id_, here_only_);
  if (found.jobs.empty() && found.gaps.empty()) return {std::nullopt};
  if (!found.jobs.empty()) connection_ = connect_to(found.jobs[0]);
  return silence();
}

}  // namespace dlrun::ctl
