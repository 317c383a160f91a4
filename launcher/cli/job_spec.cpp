#include "cli/job_spec.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>

#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/env_file.hpp"
#include "machine/python_environment.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "output/location.hpp"
#include "sync/source.hpp"
#include "variables/forwarding.hpp"
#include "variables/placeholders.hpp"
#include "variables/ranks.hpp"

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
  const std::string base = state_folder(environment);
  return base.empty() ? "" : format("{}/slurm-progress/{}", base, stable_digest({run.job, place}));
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
  auto directory = resolve_output_directory(snapshot::in_own_copy(job.sync, output.directory), job.directory,
                                            slurm_job.value_or(job.id), std::time(nullptr), output.slurm_run);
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

namespace {

// The shell's name for it comes first: a link or an automounter may lead to another real path on each node.
Result<std::string> working_directory(const Environment& environment) {
  struct stat actual {};
  struct stat named {};
  const std::string logical = lookup(environment, "PWD").value_or("");
  if (logical.starts_with('/') && stat(".", &actual) == 0 && stat(logical.c_str(), &named) == 0 &&
      actual.st_dev == named.st_dev && actual.st_ino == named.st_ino) {
    return logical;
  }
  std::array<char, PATH_MAX> path{};
  if (getcwd(path.data(), path.size()) != nullptr) return std::string(path.data());
  return Error{format("cannot tell the working directory: {}", error_text(errno)), "cd to one that exists"};
}

Result<> check_not_reserved(const std::string& name, const std::string& where) {
  if (!is_reserved_variable(name)) return Done{};
  return Error{format("{} sets {}, which dlrun sets for each worker", where, name), "leave it out"};
}

// These are the limits of Linux's execve. They also keep the job far below the size of a frame.
Result<> check_sizes(const Environment& variables, const std::string& where) {
  constexpr std::size_t kMostBytes = std::size_t{6} << 20U;
  const auto longest = 32 * static_cast<std::size_t>(getpagesize());
  const std::string hint = "put large data in a file, and pass its path";
  std::size_t total = 0;
  for (const auto& [name, value] : variables) {
    const std::size_t size = name.size() + value.size() + sizeof "=";
    if (size > longest)
      return Error{format("{}: the variable {} is longer than {} KiB", where, quote(name), longest >> 10U), hint};
    total += size;
  }
  if (total <= kMostBytes) return Done{};
  return Error{format("{}: the variables come to more than {} MiB", where, kMostBytes >> 20U), hint};
}

Result<Environment> read_overrides(const Request& request, const Environment& environment, std::vector<Note>& notes) {
  Environment overrides;
  for (const auto& path : request.env_files) {
    const auto variables = read_env_file(path);
    if (!variables) return variables.error();
    for (const auto& [name, value] : *variables) {
      if (auto free = check_not_reserved(name, printable(path)); !free) return free.error();
      if (value.find("$" + name) != std::string::npos || value.find("${" + name) != std::string::npos) {
        notes.push_back({Verbosity::kNormal,
                         format("{0}: ${1} is not expanded, so {1} loses its present value", printable(path), name)});
      }
      overrides[name] = value;
    }
    if (auto fits = check_sizes(overrides, printable(path)); !fits) return fits.error();
  }
  for (const auto& word : request.exports) {
    const auto equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (name.empty()) return Error{"-x needs a name before the =", "write -x NAME=VALUE"};
    if (auto free = check_not_reserved(name, "-x"); !free) return free.error();
    const auto own = environment.find(name);
    if (equals != std::string::npos) {
      overrides[name] = word.substr(equals + 1);
    } else if (own == environment.end()) {
      notes.push_back({Verbosity::kNormal, format("-x {}: it is not set here, so nothing is passed", printable(name))});
    } else if (is_device_mask(name)) {
      notes.push_back({Verbosity::kNormal, format("-x {0}: each node keeps its own; -x {0}=VALUE sets all", name)});
    } else {
      overrides[name] = own->second;
    }
  }
  const auto port = overrides.find("MASTER_PORT");
  if (port != overrides.end() && !parse_in_range(port->second, 1, USHRT_MAX)) {
    return Error{format("MASTER_PORT cannot be {}", quote(port->second)),
                 "leave it out, and dlrun reserves a free port"};
  }
  return overrides;
}

Environment choose_forwarded(const Request& request, const Environment& environment, std::vector<Note>& notes) {
  const Environment all = forwardable(environment);
  if (request.exports_all) return all;
  Environment chosen = always_exported(all);
  for (const auto& name : request.exported_names) {
    if (all.contains(name)) {
      chosen[name] = all.at(name);
    } else {
      notes.push_back(
          {Verbosity::kNormal, format("--export {}: {}, so nothing is passed", printable(name),
                                      environment.contains(name) ? "each node has its own" : "it is not set here")});
    }
  }
  return chosen;
}

// One Slurm job can hold many of dlrun's.
std::string make_job_id(const Environment& environment) {
  const std::string random = format("{:012x}", random_id() >> 15U);
  const auto slurm_job = lookup(environment, "SLURM_JOB_ID");
  return slurm_job && parse_natural(*slurm_job) ? format("{}-{}", *slurm_job, random) : random;
}

UserContext describe_user(const JobSpec& job) {
  const mode_t mask = umask(0);
  umask(mask);
  const Environment& variables = job.overrides.contains("PATH") ? job.overrides : job.forwarded;
  return {static_cast<int>(mask), inherited_limits(), find_python_folder(variables, job.directory)};
}

}  // namespace

Result<JobSpec> make_job_spec(const Request& request, const Environment& environment, std::vector<Note>& notes) {
  auto directory = working_directory(environment);
  if (!directory) return directory.error();
  notes.insert(notes.end(), request.notes.begin(), request.notes.end());
  if (std::string remark = remark_on_placeholders(request.program); !remark.empty())
    notes.push_back({Verbosity::kQuiet, std::move(remark)});
  auto overrides = read_overrides(request, environment, notes);
  if (!overrides) return overrides.error();
  JobSpec job{.id = make_job_id(environment),
              .program = request.program,
              .directory = request.directory ? resolve_path(*directory, *request.directory) : *directory,
              .forwarded = choose_forwarded(request, environment, notes),
              .overrides = std::move(*overrides),
              .streams = request.streams,
              .simulated = request.simulate,
              .binding = request.binding,
              .frameworks = request.frameworks,
              .torchrun = request.torchrun,
              .recovery = request.recovery,
              .guards = request.guards,
              .setup = request.setup};
  job.user = describe_user(job);
  job.user.exports_all = request.exports_all;
  if (request.directory) job.forwarded["PWD"] = job.directory;
  if (const std::string& typed = request.sync.directory; !typed.empty()) {
    const bool is_absolute = request.directory.value_or("").starts_with('/');
    if (auto placed = snapshot::place_job(typed, *directory, is_absolute, environment, job); !placed)
      return placed.error();
  }
  for (std::string* logs : {&job.streams.log_directory, &job.torchrun.logs.directory}) {
    if (!logs->empty()) *logs = resolve_path(job.directory, snapshot::in_own_copy(job.sync, *logs));
  }
  auto output = resolve_output_options(request, job, environment);
  if (!output) return output.error();
  job.output = std::move(*output);
  if (std::string remark = snapshot::remark_on_output(job); !remark.empty())
    notes.push_back({Verbosity::kQuiet, std::move(remark)});
  return job;
}

}  // namespace dlrun
