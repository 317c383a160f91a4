#include "agent/guard_setup.hpp"

#include <unistd.h>

#include <algorithm>

#include "agent/installation.hpp"
#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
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

std::string guard_library() { return as_list_entry(own_library(guard::kLibraryName)); }

Result<> check_guard(const JobSpec& job, const std::string& host) {
  const std::string library = own_library(guard::kLibraryName);
  if (const int problem = check_file(library, R_OK)) {
    return Error{format("{} needs '{}' on {}: {}", job.guards.writer_only.empty() ? "--audit-writes" : "--writer-only",
                        printable(library), host, error_text(problem)),
                 "install all of dlrun there, not only the program"};
  }
  const bool diverts_here = !job.guards.writer_only.empty() && job.output.directory.empty();
  if (const int problem = diverts_here ? check_directory(job.directory, W_OK) : 0) {
    return Error{format("--writer-only cannot keep diverted files in the working directory {} on {}: {}",
                        quote(job.directory), host, error_text(problem)),
                 "add --output-dir DIR, and they are kept there"};
  }
  return Done{};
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

}  // namespace dlrun
