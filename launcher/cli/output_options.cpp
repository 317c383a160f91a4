#include "cli/output_options.hpp"

#include <climits>
#include <ctime>

#include "audit/globs.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "output/location.hpp"
#include "variables/placeholders.hpp"

namespace dlrun {
namespace {

std::string first_flag_that_needs_a_directory(const Request& request) {
  const OutputOptions& output = request.output;
  if (output.retention.last) return "--keep-last";
  if (output.retention.best) return "--keep-best";
  if (output.checksum) return "--checksum";
  if (output.per_node) return "--output-per-node";
  for (const char* placeholder : {"{output_dir}", "{rank_dir}", "{resume}"}) {
    if (uses_placeholder(request.program, placeholder)) return placeholder;
  }
  for (const auto& pattern : request.guards.writer_only) {
    if (pattern.starts_with(kOutputPlaceholder)) return "--writer-only " + quote(pattern);
  }
  return {};
}

// FNV-1a: the arguments may hold secrets, and the digest must be the same in every release.
std::string stable_digest(const std::vector<std::string>& words) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : join(words, std::string_view("\0", 1))) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return format("{:016x}", hash);
}

std::string digest_of(const Program& program) {
  return stable_digest({program.name, join(program.arguments, std::string_view("\0", 1))});
}

// Outside the output directory, which may be what vanishes. `place` tells a job's output directories apart.
std::string state_file_of(const SlurmRun& run, const std::string& place, const Environment& environment) {
  std::string base = lookup(environment, "XDG_STATE_HOME").value_or("");
  if (!base.starts_with('/')) {
    const std::string home = lookup(environment, "HOME").value_or("");
    if (!home.starts_with('/')) return "";
    base = home + "/.local/state";
  }
  return format("{}/dlrun/slurm-progress/{}", base, stable_digest({run.job, place}));
}

}  // namespace

Result<OutputOptions> resolve_output_options(const Request& request, const JobSpec& job,
                                             const Environment& environment) {
  OutputOptions output = request.output;
  if (output.directory.empty()) {
    const std::string flag = first_flag_that_needs_a_directory(request);
    if (flag.empty()) return output;
    return Error{format("{} needs an output directory", flag), "add --output-dir DIR"};
  }
  const auto slurm_job = lookup(environment, "SLURM_JOB_ID");
  if (slurm_job) {
    output.slurm_run = {format("{}/{}", lookup(environment, "SLURM_CLUSTER_NAME").value_or(""), *slurm_job),
                        parse_in_range(lookup(environment, "SLURM_RESTART_COUNT").value_or(""), 0, INT_MAX).value_or(0),
                        digest_of(request.program)};
  }
  auto directory = resolve_output_directory(output.directory, job.directory, slurm_job.value_or(job.id),
                                            std::time(nullptr), output.slurm_run);
  if (!directory) return directory.error();
  if (output.slurm_run) {
    // If a directory with %t in its name has gone, the requeued job gets another name.
    const bool has_time = output.directory.find("%t") != std::string::npos;
    const std::string place = has_time ? job.directory + output.directory + output.slurm_run->command : *directory;
    output.slurm_run->state_file = state_file_of(*output.slurm_run, place, environment);
  }
  output.directory = std::move(*directory);
  return output;
}

}  // namespace dlrun
