#include "machine/preparation.hpp"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/installation.hpp"
#include "machine/python_command.hpp"
#include "machine/python_environment.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "variables/forwarding.hpp"
#include "variables/limits.hpp"
#include "variables/nesting.hpp"
#include "variables/network.hpp"
#include "variables/torchrun_logs.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

// Looks programs up as a shell in the job's directory would, and then in that directory.
class ProgramFinder {
 public:
  ProgramFinder(const Command& command, const std::string& host) : command_(command), host_(host) {}

  // `mode` is the access needed outside PATH: a Python script need not be executable.
  Result<std::string> find(const std::string& name, int mode) const {
    const bool is_path = name.find('/') != std::string::npos;
    if (!is_path) {
      if (auto found = find_on_path(name)) return std::move(*found);
    }
    std::string path = resolve_path(command_.directory, name);
    const int problem = name.empty() ? ENOENT : check_file(path, mode);
    if (problem == 0) return path;
    if (problem != ENOENT && problem != ENOTDIR) {
      return Error{format("cannot run {} on {}: {}", quote(path), host_, error_text(problem)),
                   problem == EISDIR ? "name a program or a script; for a Python package, use -m"
                                     : "check its permissions (chmod +x), or name its interpreter before it",
                   kExitCannotRun};
    }
    return Error{is_path ? format("{} does not exist on {}", quote(path), host_)
                         : format("{} was not found on {}, neither on PATH nor in {}", quote(name), host_,
                                  quote(command_.directory)),
                 check_file(path + ".py", R_OK) == 0 ? format("did you mean {}?", quote(name + ".py"))
                                                     : "check the name, and that the program is there on every node",
                 kExitNotFound};
  }

  // torchrun hands the name to Python, which looks in the directory only, and also runs a folder with a __main__.py.
  Result<std::string> find_script(const Program& program) const {
    std::string path = resolve_path(command_.directory, program.name);
    const bool is_here = check_file(path, R_OK) == 0 || check_file(path + "/__main__.py", R_OK) == 0;
    if (program.runner != Runner::kByName && is_here) return path;
    return find(program.name, R_OK);
  }

  Result<std::string> find_python(const std::string& preferred) const {
    if (const auto chosen = lookup(command_.environment, "PYTHON_EXEC")) {
      auto path = find(*chosen, X_OK);
      if (path) return path;
      return Error{"PYTHON_EXEC: " + path.error().message, "correct or unset PYTHON_EXEC", path.error().status};
    }
    if (!preferred.empty()) return find(preferred, X_OK);
    for (const char* name : {"python", "python3"}) {
      if (auto found = find_on_path(name)) return std::move(*found);
    }
    return Error{format("neither python nor python3 is on PATH on {}", host_),
                 "activate your environment before you run dlrun, or set PYTHON_EXEC", kExitNotFound};
  }

 private:
  std::optional<std::string> find_on_path(const std::string& name) const {
    for (const auto& entry : search_path(command_.environment)) {
      std::string path = resolve_path(resolve_path(command_.directory, entry), name);
      if (check_file(path, X_OK) == 0) return path;
    }
    return std::nullopt;
  }

  const Command& command_;
  const std::string& host_;
};

bool needs_python(const Program& program, const ProgramFinder& finder) {
  if (program.is_module || program.runner == Runner::kPython) return true;
  if (program.runner == Runner::kDirect) return false;
  if (program.name.ends_with(".py")) return true;
  return program.runner == Runner::kPythonIfNeeded && !finder.find(program.name, X_OK) && finder.find_script(program);
}

Result<> resolve_program(const Program& program, const std::string& host, Command& command) {
  const ProgramFinder finder(command, host);
  const bool under_python = needs_python(program, finder);
  const auto path = program.is_module ? program.name
                    : under_python    ? finder.find_script(program)
                                      : finder.find(program.name, X_OK);
  if (!path) return path.error();
  if (under_python) {
    const auto python = finder.find_python(program.python);
    if (!python) return python.error();
    command.path = *python;
    command.arguments = {*python, "-u"};
    if (program.is_module) command.arguments.emplace_back("-m");
    const bool as_typed = *path == resolve_path(command.directory, program.name) && !program.name.starts_with('-');
    command.arguments.push_back(as_typed ? program.name : *path);
  } else {
    command.path = *path;
    command.arguments = {program.name};
  }
  return Done{};
}

Result<> make_log_directory(const std::string& path, const std::string& host) {
  if (path.empty() || path == kNoLogs) return Done{};
  int problem = make_directories(path);
  if (problem == 0) problem = check_directory(path, W_OK | X_OK);
  if (problem == 0) return Done{};
  return Error{format("cannot write logs to {} on {}: {}", quote(path), host, error_text(problem)),
               "give --log-dir a directory that you can write to on every node"};
}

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

// So that `import dlrun` needs no installation. It comes last, and holds nothing else, so it hides none of the user's.
void offer_python_package(Environment& environment) {
  const std::string folder = own_data("python");
  if (check_directory(folder, X_OK) != 0) return;
  const std::string entry = folder.find(':') == std::string::npos ? folder : as_list_entry(folder);
  std::string& list = environment["PYTHONPATH"];
  if (std::ranges::count(split(list, ':'), entry) == 0) list += (list.empty() ? "" : ":") + entry;
}

// Python runs the first sitecustomize on its path, and this one runs the user's. An outer dlrun's may be there already.
void offer_hooks(Environment& environment, bool is_wanted) {
  const std::string folder = own_data("hooks");
  const std::string entry = folder.find(':') == std::string::npos ? folder : as_list_entry(folder);
  std::vector<std::string> entries;
  if (is_wanted && check_directory(folder, X_OK) == 0) entries.push_back(entry);
  const std::string list = lookup(environment, "PYTHONPATH").value_or("");
  for (const auto other : list.empty() ? std::vector<std::string_view>() : split(list, ':')) {
    if (other != entry) entries.emplace_back(other);
  }
  if (!entries.empty() || !list.empty()) environment["PYTHONPATH"] = join(entries, ":");

  // For a Python below a wrapper that replaces PYTHONPATH.
  const std::string library = own_library(kHooksLibraryName);
  if (!is_wanted) return;
  environment["DLRUN_HOOKS_PATH"] = entry;
  if (check_file(library, R_OK) != 0) return;
  add_preloaded_library(environment["LD_PRELOAD"], as_list_entry(library));
  // The library says this too, but a program may have defaults of its own.
  const std::string any_order = "verify_asan_link_order=0";
  set_default(environment, "ASAN_OPTIONS", any_order);
  if (environment["ASAN_OPTIONS"].find(any_order) == std::string::npos) environment["ASAN_OPTIONS"] += ":" + any_order;
}

// The launching host's name for an interface must not displace the one that the node's profile has for its own.
bool applies_here(const std::string& name, const std::string& value) {
  if (name == "HOME" || name == "TMPDIR") return check_directory(value, W_OK) == 0;
  const bool names_interfaces = name == kNcclInterfaces || name == kGlooInterfaces || name == kTensorPipeInterface;
  if (!names_interfaces || !current_environment().contains(name)) return true;
  const auto addresses = list_all_addresses();
  return !(name == kNcclInterfaces ? nccl_choice({{name, value}}, addresses) : addresses_named(value, addresses))
              .empty();
}

// What any login would set. srun --export leaves a task without them.
Environment login_variables() {
  Environment variables{{"PATH", "/usr/local/bin:/usr/bin:/bin"}};
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 16384> buffer{};
  if (getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &user) == 0 && user != nullptr) {
    variables.insert(
        {{"HOME", user->pw_dir}, {"USER", user->pw_name}, {"LOGNAME", user->pw_name}, {"SHELL", user->pw_shell}});
  }
  return variables;
}

// A user who has just been told that a file is missing makes it, and tries again at once.
Result<> resolve_program_afresh(const JobSpec& job, const std::string& host, Command& command) {
  if (job.program.name.find('/') != std::string::npos) revalidate(resolve_path(job.directory, job.program.name));
  if (!resolve_program(job.program, host, command)) {
    revalidate(resolve_path(job.directory, job.program.name));
    for (const auto& folder : search_path(command.environment))
      revalidate(resolve_path(resolve_path(job.directory, folder), job.program.name));
    if (auto resolved = resolve_program(job.program, host, command); !resolved) return resolved;
  }
  const auto python = command.arguments.size() == 1 ? python_command_of(job, command) : std::nullopt;
  if (python && !python->script.empty()) revalidate(resolve_path(job.directory, python->script));
  return Done{};
}

}  // namespace

Environment own_node_environment(const JobSpec& job) {
  if (job.after_setup) return job.after_setup->variables;
  Environment variables = node_environment(current_environment(), job, applies_here, kept_python_folder(job));
  if (!job.user.exports_all) variables.merge(login_variables());
  return variables;
}

std::vector<ResourceLimit> own_node_limits(const JobSpec& job) {
  return job.after_setup ? job.after_setup->limits : worker_limits(job.user, inherited_limits());
}

void adopt_umask(const JobSpec& job) {
  if (job.user.umask && !job.user.via_srun) umask(static_cast<mode_t>(*job.user.umask));
  if (job.after_setup) umask(static_cast<mode_t>(job.after_setup->umask));
}

Result<Command> base_command(const JobSpec& job, const std::string& host) {
  revalidate(job.directory);
  if (const int problem = check_directory(job.directory, X_OK)) {
    return Error{
        format("cannot enter the working directory {} on {}: {}", quote(job.directory), host, error_text(problem)),
        "start dlrun from a directory that every node has, such as one on a shared file system, or send yours along "
        "with --sync ."};
  }
  return Command{.environment = own_node_environment(job), .directory = job.directory, .limits = own_node_limits(job)};
}

Result<Command> prepare_node(const JobSpec& job, const std::string& host) {
  auto base = base_command(job, host);
  if (!base) return base;
  Command& command = *base;
  add_sent_programs_to_path(command.environment);
  if (auto resolved = resolve_program_afresh(job, host, command); !resolved)
    return explain_missing_program(job, host, resolved.error());
  if (auto same = check_python(job, command, host); !same) return same.error();
  for (const auto& logs : {job.streams.log_directory, job.torchrun.logs.directory}) {
    if (auto made = make_log_directory(logs, host); !made) return made.error();
  }
  if (auto usable = job.guards.any() ? check_guard(job, host) : Done{}; !usable) return usable.error();
  offer_python_package(command.environment);
  offer_hooks(command.environment, job.frameworks.hooks);
  return base;
}

Result<std::string> find_program(const std::string& name, const Command& command, const std::string& host) {
  return ProgramFinder(command, host).find(name, X_OK);
}

Error explain_spawn_failure(const Command& command, SpawnFailure failure) {
  const std::string reason = error_text(failure.error_number);
  if (failure.step == SpawnFailure::Step::kEnterDirectory) {
    return {format("cannot enter {}: {}", quote(command.directory), reason), "was the directory removed?"};
  }
  Error error{format("cannot run {}: {}", quote(command.path), reason), "", kExitCannotRun};
  // The file itself was there a moment ago.
  if (failure.error_number == ENOENT) {
    error.hint = "its interpreter is missing; check its #! line, also for Windows line ends";
  } else if (failure.error_number == ENOEXEC) {
    error.hint = "a script needs a #! line, and a binary must be built for this node's processor";
  }
  return error;
}

}  // namespace dlrun
