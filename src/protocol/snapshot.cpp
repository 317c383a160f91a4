#include "protocol/snapshot.hpp"

namespace dlrun {

void move_directories(JobSpec& job, const std::string& copy) {
  if (job.sync.directory.empty()) return;
  for (std::string* path :
       {&job.directory, &job.output.directory, &job.streams.log_directory, &job.torchrun.logs.directory}) {
    if ((*path + "/").starts_with(job.sync.copy + "/")) path->replace(0, job.sync.copy.size(), copy);
  }
}

}  // namespace dlrun
