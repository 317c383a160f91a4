#include "agent/rank_files.hpp"

#include <fcntl.h>

#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "variables/placeholders.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

// Appending keeps what a requeued job wrote before.
Result<> open_logs(const JobSpec& job, const std::string& host, int rank, Logs& logs) {
  if (job.streams.log_directory.empty()) return Done{};
  for (const auto& [file, suffix] : {std::pair(&logs.out, "out"), std::pair(&logs.err, "err")}) {
    const std::string path = log_path(job, rank, suffix);
    *file = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (*file) continue;
    const int problem = errno;
    return Error{format("cannot open {} on {}: {}", quote(path), host, error_text(problem)),
                 problem == EMFILE ? "use fewer workers per node, or raise ulimit -n" : "choose another --log-dir"};
  }
  return Done{};
}

}  // namespace

Result<std::vector<Logs>> make_rank_files(const JobSpec& job, const NodePlan& plan, const Environment& environment,
                                          ScratchSpace& scratch) {
  if (const auto made = scratch.create(environment, plan.first_rank, plan.workers); !made) {
    return Error{format("on {}: {}", plan.host, made.error().message), made.error().hint};
  }
  const bool needs_folders = uses_placeholder(job.program, "{rank_dir}");
  std::vector<Logs> all(plan.workers);
  for (int rank = plan.first_rank; rank < plan.first_rank + plan.workers; ++rank) {
    if (auto opened = open_logs(job, plan.host, rank, all[rank - plan.first_rank]); !opened) return opened.error();
    if (const int problem = needs_folders ? make_directories(rank_directory(job, rank)) : 0) {
      return Error{format("cannot make {} on {}: {}", quote(rank_directory(job, rank)), plan.host, error_text(problem)),
                   "check the output directory's permissions and free space"};
    }
  }
  return all;
}

}  // namespace dlrun
