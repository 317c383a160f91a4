#include "client/identity.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"

namespace dlrun::client {
namespace {

// Of torchrun, Open MPI, MPICH and srun. SLURM_NTASKS is not among them, since a batch script has it too.
constexpr std::array kForeignSizes{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

Failure spoilt(std::string_view variable) {
  return {DLRUN_ERROR_USAGE, format("DLRUN_SOCKET is set, but {} is not as dlrun sets it\n"
                                    "hint: pass on all of a worker's variables, or unset DLRUN_SOCKET",
                                    variable)};
}

Outcome<Identity> in_job(const Environment& environment) {
  Identity identity{.socket = lookup(environment, "DLRUN_SOCKET"),
                    .job_id = lookup(environment, "DLRUN_JOB_ID").value_or(""),
                    .host = lookup(environment, "DLRUN_HOST").value_or(own_host_name()),
                    .is_node_leader = lookup(environment, "DLRUN_IS_NODE_LEADER") == "1",
                    .output_per_node = lookup(environment, "DLRUN_OUTPUT_PER_NODE") == "1",
                    .output_dir = lookup(environment, "DLRUN_OUTPUT_DIR"),
                    .rank_dir = lookup(environment, "DLRUN_RANK_DIR"),
                    .scratch = lookup(environment, "DLRUN_SCRATCH"),
                    .resume_from = lookup(environment, "DLRUN_RESUME_FROM")};
  if (identity.job_id.empty()) return spoilt("DLRUN_JOB_ID");
  for (const auto& [name, field] : {std::pair{"RANK", &identity.rank},
                                    {"WORLD_SIZE", &identity.world_size},
                                    {"LOCAL_RANK", &identity.local_rank},
                                    {"LOCAL_WORLD_SIZE", &identity.local_world_size},
                                    {"GROUP_RANK", &identity.node_rank},
                                    {"DLRUN_ATTEMPT", &identity.attempt},
                                    {"DLRUN_WRITER_RANK", &identity.writer_rank},
                                    {"DLRUN_DEVICE", &identity.device}}) {
    const auto text = lookup(environment, name);
    if (!text && field == &identity.device) continue;
    const auto number = parse_in_range(text.value_or(""), 0, INT_MAX);
    if (!number) return spoilt(name);
    *field = *number;
  }
  return identity;
}

Outcome<std::string> absolute_directory(const std::string& path) {
  std::string whole = path;
  if (!path.starts_with('/')) {
    std::array<char, PATH_MAX> working{};
    if (!getcwd(working.data(), working.size())) {
      return Failure{DLRUN_ERROR_IO, "cannot find the working directory: " + error_text(errno)};
    }
    whole = format("{}/{}", working.data(), path);
  }
  std::string tidy;
  for (const auto part : split(whole, '/')) {
    if (!part.empty() && part != ".") tidy.append("/").append(part);
  }
  return tidy.empty() ? "/" : tidy;
}

Outcome<Identity> alone(const Environment& environment) {
  for (const char* name : kForeignSizes) {
    const auto size = parse_natural(lookup(environment, name).value_or(""));
    if (size <= 1) continue;
    return Failure{DLRUN_ERROR_USAGE,
                   format("{} is {}, but dlrun did not start this process, so every rank would be the writer\n"
                          "hint: start the job with dlrun, or unset {} if this process works alone",
                          name, *size, name)};
  }
  const auto directory = absolute_directory(lookup(environment, "DLRUN_OUTPUT_DIR").value_or("."));
  if (!directory) return directory.error();
  return Identity{.job_id = format("{:08x}", random_token()),
                  .host = own_host_name(),
                  .output_dir = *directory,
                  .rank_dir = resolve_path(*directory, "ranks/0")};
}

}  // namespace

Outcome<Identity> read_identity(const Environment& environment) {
  return lookup(environment, "DLRUN_SOCKET") ? in_job(environment) : alone(environment);
}

}  // namespace dlrun::client
