#include "workers/rank_files.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/log_gaps.hpp"
#include "os/paths.hpp"
#include "variables/placeholders.hpp"
#include "variables/ranks.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

Error cannot_log(std::string_view action, const std::string& path, const std::string& host, int problem) {
  return {format("cannot {} {} on {}: {}", action, quote(path), host, error_text(problem)),
          problem == EMFILE ? "use fewer workers per node, or raise ulimit -n" : "choose another --log-dir"};
}

// Appending keeps what a requeued job wrote before.
Result<> open_log(const std::string& path, const std::string& host, Descriptor& file) {
  file = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) return cannot_log("open", path, host, errno);
  end_last_line(file.get(), path.c_str());
  return Done{};
}

Result<> open_own_logs(const JobSpec& job, const std::string& host, int rank, Logs& logs) {
  if (job.streams.log_directory.empty()) return Done{};
  if (auto opened = open_log(log_path(job, rank, "out"), host, logs.out.file); !opened) return opened;
  return open_log(log_path(job, rank, "err"), host, logs.err.file);
}

// Returns this attempt's folder in torchrun's layout; empty if the job needs none.
Result<std::string> make_torchrun_folders(const JobSpec& job, const NodePlan& plan, const Environment& environment,
                                          int attempt) {
  const TorchrunLogs& options = job.torchrun.logs;
  std::string directory = options.directory;
  if (directory.empty() && (chooses_any(options.redirects) || chooses_any(options.tee))) {
    directory = resolve_path(job.directory, lookup(environment, "TMPDIR").value_or("/tmp")) + "/torchelastic_XXXXXX";
    if (mkdtemp(directory.data()) == nullptr) return cannot_log("make", directory, plan.host, errno);
  }
  if (directory.empty() || directory == kNoLogs) return std::string();
  const std::string folder = attempt_folder(directory, job, plan, attempt);
  for (int local_rank = 0; local_rank < plan.workers; ++local_rank) {
    const std::string path = format("{}/{}", folder, local_rank);
    if (const int problem = make_directories(path)) return cannot_log("make", path, plan.host, problem);
  }
  return folder;
}

Result<> open_torchrun_logs(const JobSpec& job, const NodePlan& plan, const std::string& folder, Stream stream,
                            std::vector<Logs>& all) {
  const TorchrunLogs& options = job.torchrun.logs;
  const bool is_out = stream == Stream::kOut;
  const char* name = is_out ? "stdout.log" : "stderr.log";
  std::shared_ptr<FilteredLog> filtered;
  if (const auto& texts = is_out ? options.out_filters : options.err_filters; !texts.empty() && !folder.empty()) {
    filtered = std::make_shared<FilteredLog>(FilteredLog{.texts = texts});
    if (auto opened = open_log(format("{}/filtered_{}", folder, name), plan.host, filtered->file); !opened)
      return opened;
  }
  for (int local_rank = 0; local_rank < plan.workers; ++local_rank) {
    StreamLog& log = is_out ? all[local_rank].out : all[local_rank].err;
    const bool teed = chooses(options.tee, local_rank, stream);
    const bool logged = teed || chooses(options.redirects, local_rank, stream);
    log.hidden = (logged && !teed) || (options.shown_local_ranks && !includes(*options.shown_local_ranks, local_rank));
    if (!logged) continue;
    if (auto opened = open_log(format("{}/{}/{}", folder, local_rank, name), plan.host, log.file); !opened)
      return opened;
    if (log.hidden) continue;
    log.filtered = filtered;
    log.prefix = line_prefix(job.torchrun, plan, local_rank);
  }
  return Done{};
}

}  // namespace

Result<std::vector<Logs>> make_rank_files(const JobSpec& job, const NodePlan& plan, const Environment& environment,
                                          ScratchSpace& scratch, int attempt) {
  if (const auto made = scratch.create(environment, plan.first_rank, plan.workers); !made) {
    return Error{format("on {}: {}", plan.host, made.error().message), made.error().hint};
  }
  const bool needs_folders = uses_placeholder(job.program, "{rank_dir}");
  std::vector<Logs> all(plan.workers);
  for (int rank = plan.first_rank; rank < plan.first_rank + plan.workers; ++rank) {
    if (auto opened = open_own_logs(job, plan.host, rank, all[rank - plan.first_rank]); !opened) return opened.error();
    if (const int problem = needs_folders ? make_directories(rank_directory(job, rank)) : 0) {
      return Error{format("cannot make {} on {}: {}", quote(rank_directory(job, rank)), plan.host, error_text(problem)),
                   "check the output directory's permissions and free space"};
    }
  }
  const auto folder = make_torchrun_folders(job, plan, environment, attempt);
  if (!folder) return folder.error();
  for (const Stream stream : {Stream::kOut, Stream::kErr}) {
    if (auto opened = open_torchrun_logs(job, plan, *folder, stream, all); !opened) return opened.error();
  }
  return all;
}

}  // namespace dlrun
