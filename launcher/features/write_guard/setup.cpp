#include "features/write_guard/setup.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>
#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "variables/torchrun_logs.hpp"
#include "write_guard/contract.hpp"
#include "write_guard/patterns.hpp"
#include "write_guard/static_program.hpp"

namespace dlrun {
namespace {

std::string follow_links(const std::string& path) { return real_path(path).value_or(path); }

// What dlrun itself has the ranks write.
std::vector<std::string> own_places(const JobSpec& job, const NodePlan& plan, const std::string& scratch, int attempt) {
  std::vector<std::string> places{quote_glob(scratch), format("{}/{}", quote_glob(job.directory), kOwnFolder)};
  if (const std::string output = quote_glob(job.output.directory); !output.empty()) {
    // Spelt out, since scripts have checkpoints of their own with names such as step-100-loss.pt.
    const std::string step = join(std::vector<std::string>(8, "[0-9]"), "");
    const std::string token = join(std::vector<std::string>(8, "[0-9a-f]"), "");
    places.insert(places.end(), {format("{}/{}", output, kOwnFolder), output + "/ranks",
                                 format("{}/{}/step-{}*-{}", output, kCheckpointFolder, step, token)});
  }
  // Not the whole log directory, which may be the script's too.
  if (!job.streams.log_directory.empty())
    places.push_back(quote_glob(job.streams.log_directory) + "/rank[0-9]*.error.json");
  if (const std::string& logs = job.torchrun.logs.directory; !logs.empty() && logs != kNoLogs)
    places.push_back(quote_glob(attempt_folder(logs, job, plan, attempt)));
  return places;
}

}  // namespace

std::string GuardSetup::private_folder(int rank) const { return format("{}/rank-{}", node.private_root, rank); }

bool GuardSetup::is_of_no_interest(std::string_view path) const {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"__pycache__", ".cache", ".triton", ".nv", "torchinductor_*", "torch_extensions", "*.lock", kOwnFolder});
  const bool is_output = !node.output_directory.empty() && guard::is_within(path, node.output_directory);
  const std::string& home = is_output ? node.output_directory : node.directory;
  return guard::is_within(path, scratch) ||
         std::any_of(kNames.begin(), kNames.end(), [&](auto name) { return guard::matches(name, path, home); });
}

GuardSetup make_guard_setup(const JobSpec& job, const NodePlan& plan, const Command& command,
                            const std::string& scratch, int attempt) {
  const std::string& output = job.output.directory;
  const std::string root =
      format("{}/{}/diverted/{}/attempt-{}", output.empty() ? job.directory : output, kOwnFolder, job.id, attempt);
  GuardSetup setup{
      .node = {job.guards.audits, job.guards.writer_only, resolve_links(job.directory, follow_links),
               resolve_links(output, follow_links), resolve_links(root, follow_links)},
      .library = guard_library(),
      .static_program = guard::is_static_program(command.path.c_str()) ? command.path : "",
      .boot_id = std::string(trim(read_small_file("/proc/sys/kernel/random/boot_id").value_or(own_host_name()))),
      .scratch = resolve_links(scratch, follow_links)};
  clock_gettime(CLOCK_REALTIME, &setup.started);
  for (const auto& typed : job.guards.writer_only)
    setup.patterns.push_back({typed, resolve_glob(anchor_glob(typed, job.directory, output), follow_links)});
  for (const auto& place : own_places(job, plan, scratch, attempt)) {
    for (auto& glob : resolve_glob(place, follow_links)) setup.exempt.push_back(std::move(glob));
  }
  return setup;
}

namespace {

constexpr std::size_t kMostListed = 4096;

std::string logical_path(std::string path) {
  for (auto at = path.find(guard::kHiddenEventMark); at != std::string::npos;
       at = path.find(guard::kHiddenEventMark, at))
    path.replace(at, std::strlen(guard::kHiddenEventMark), guard::kEventMark);
  return path;
}

class Surveyor {
 public:
  Surveyor(const GuardSetup& setup, Milliseconds deadline) : setup_(setup), deadline_(deadline) {}

  void visit_rank(int rank) {
    const std::string root = setup_.private_folder(rank);
    const std::int64_t files_before = survey_.files;
    for (std::vector<std::string> folders{""}; !folders.empty() && has_time();) {
      const std::string folder = std::move(folders.back());
      folders.pop_back();
      for (const auto& name : list_directory(root + folder)) {
        if (!has_time()) break;
        std::string path = folder;
        path.append("/").append(name);
        struct stat status {};
        if (lstat((root + path).c_str(), &status) != 0) {
          survey_.is_complete &= errno == ENOENT;
        } else if (S_ISDIR(status.st_mode)) {
          folders.push_back(std::move(path));
        } else if (status.st_mtime != guard::kUntouchedTime) {
          add({logical_path(std::move(path)), rank, status.st_size});
        }
      }
    }
    if (survey_.files > files_before) survey_.ranks.push_back(rank);
  }

  FolderSurvey finish() {
    for (auto& file : doubles_) {
      if (survey_.listed.size() < kMostListed) survey_.listed.push_back(std::move(file));
    }
    return std::move(survey_);
  }

 private:
  bool has_time() {
    const bool has = monotonic_now() < deadline_;
    survey_.is_complete &= has;
    return has;
  }

  // A shard of an earlier run does not make up for the diverted one: that checkpoint is a mix of the two. Where a
  // file server's clock is behind, the head still knows what the writer has changed.
  bool has_fresh_twin(const PrivateFile& file) const {
    struct stat twin {};
    return lstat(file.path.c_str(), &twin) == 0 && std::tie(twin.st_ctim.tv_sec, twin.st_ctim.tv_nsec) >=
                                                       std::tie(setup_.started.tv_sec, setup_.started.tv_nsec);
  }

  void add(PrivateFile file) {
    ++survey_.files;
    survey_.bytes += file.bytes;
    file.stands_alone = !setup_.is_of_no_interest(file.path) && !has_fresh_twin(file);
    auto& list = file.stands_alone ? survey_.listed : doubles_;
    if (list.size() < kMostListed) return list.push_back(std::move(file));
    survey_.is_complete &= !file.stands_alone;
  }

  const GuardSetup& setup_;
  Milliseconds deadline_;
  FolderSurvey survey_;
  std::vector<PrivateFile> doubles_;
};

}  // namespace

FolderSurvey survey_private_folders(const GuardSetup& setup, const std::vector<int>& ranks, Milliseconds deadline) {
  Surveyor surveyor(setup, deadline);
  for (const int rank : ranks) surveyor.visit_rank(rank);
  return surveyor.finish();
}

}  // namespace dlrun
