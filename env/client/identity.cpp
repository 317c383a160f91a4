#include "client/identity.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/process.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/latest.hpp"

namespace dlrun::client {
namespace {

// Of torchrun, Open MPI, MPICH and srun. SLURM_NTASKS is not among them, since a batch script has it too.
constexpr std::array kForeignSizes{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

Failure bad_variable(std::string_view variable) {
  return {DLRUN_ERROR_USAGE, format("DLRUN_SOCKET is set, but {} is not as dlrun sets it\n"
                                    "hint: pass on all of a worker's variables, or unset DLRUN_SOCKET",
                                    variable)};
}

CallResult<Identity> in_job(const Environment& environment) {
  Identity identity{.socket = lookup(environment, "DLRUN_SOCKET"),
                    .job_id = lookup(environment, "DLRUN_JOB_ID").value_or(""),
                    .host = lookup(environment, "DLRUN_HOST").value_or(own_host_name()),
                    .is_node_leader = lookup(environment, "DLRUN_IS_NODE_LEADER") == "1",
                    .output_per_node = lookup(environment, "DLRUN_OUTPUT_PER_NODE") == "1",
                    .output_dir = lookup(environment, "DLRUN_OUTPUT_DIR"),
                    .rank_dir = lookup(environment, "DLRUN_RANK_DIR"),
                    .scratch = lookup(environment, "DLRUN_SCRATCH"),
                    .resume_from = lookup(environment, "DLRUN_RESUME_FROM")};
  if (identity.job_id.empty()) return bad_variable("DLRUN_JOB_ID");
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
    if (!number) return bad_variable(name);
    *field = *number;
  }
  return identity;
}

CallResult<std::string> absolute_directory(const std::string& path) {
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

CallResult<Identity> standalone(const Environment& environment) {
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

CallResult<Identity> read_identity(const Environment& environment) {
  return lookup(environment, "DLRUN_SOCKET") ? in_job(environment) : standalone(environment);
}

namespace {

struct Scratch {
  std::string path;
  pid_t maker;
};

constinit std::atomic<const Scratch*> own_scratch = nullptr;

// After the program's own exit handlers, which may still use it.
[[gnu::destructor]] void remove_own_scratch() {
  const Scratch* scratch = own_scratch;
  if (scratch && scratch->maker == getpid()) remove_tree(scratch->path);
}

// Of threads that race, the first to finish wins.
template <typename Value>
bool set_once(std::atomic<const Value*>& slot, Value value) {
  auto candidate = std::make_unique<const Value>(std::move(value));
  const Value* unset = nullptr;
  if (!slot.compare_exchange_strong(unset, candidate.get())) return false;
  static_cast<void>(candidate.release());
  return true;
}

const char* or_null(const std::optional<std::string>& path) { return path ? path->c_str() : nullptr; }

}  // namespace

CallResult<const char*> Directories::rank_dir() {
  if (identity_.rank_dir && !has_rank_dir_) {
    if (const int problem = make_directories(*identity_.rank_dir)) {
      return Failure{DLRUN_ERROR_IO, format("cannot make {}: {}", quote(*identity_.rank_dir), error_text(problem))};
    }
    has_rank_dir_ = true;
  }
  return or_null(identity_.rank_dir);
}

CallResult<const char*> Directories::scratch() {
  if (identity_.scratch) return identity_.scratch->c_str();
  if (!own_scratch) {
    const char* chosen = std::getenv("TMPDIR");
    const std::string parent = chosen && chosen[0] == '/' ? chosen : "/tmp";
    std::string path = resolve_path(parent, "dlrun-XXXXXX");
    if (!mkdtemp(path.data())) {
      const std::string why = error_text(errno);
      return Failure{DLRUN_ERROR_IO, format("cannot make a folder in {}: {}\nhint: set TMPDIR", quote(parent), why)};
    }
    if (!set_once(own_scratch, {path, getpid()})) rmdir(path.c_str());
  }
  return own_scratch.load()->path.c_str();
}

CallResult<const char*> Directories::resume_from() {
  if (identity_.socket) return or_null(identity_.resume_from);
  if (!latest_) {
    const auto latest = find_latest(*identity_.output_dir);
    if (!latest) return as_failure(DLRUN_ERROR_IO, latest.error());
    if (set_once(latest_, latest->path)) {
      for (const auto& sentence : latest->skipped) warn(sentence);
    }
  }
  return or_null(*latest_.load());
}

}  // namespace dlrun::client
