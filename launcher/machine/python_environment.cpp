#include "machine/python_environment.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/python_command.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {

void revalidate(const std::string& absolute_path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = absolute_path.find('/', end + 1);
    const Descriptor folder(open(absolute_path.substr(0, end).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
  // Opening a device or a pipe would have effects.
  if (check_file(absolute_path, F_OK) == 0) const Descriptor file(open(absolute_path.c_str(), O_RDONLY | O_CLOEXEC));
}

namespace {

constexpr std::array kPythons = {"python", "python3"};

bool has_python(const std::string& folder) {
  return std::ranges::any_of(kPythons, [&](auto name) { return check_file(resolve_path(folder, name), X_OK) == 0; });
}

// A link to the system's Python is the system's Python, unless it lies in a virtual environment.
bool is_systems(const std::string& python) {
  const std::string folder = parent_of(python);
  return is_system_folder(folder) || (is_system_folder(parent_of(real_path(python).value_or(""))) &&
                                      check_file(folder + "/../pyvenv.cfg", F_OK) != 0);
}

bool lacks_users_python(const JobSpec& job) {
  const std::string& folder = job.user.python_folder;
  if (folder.empty() || has_python(folder)) return false;
  revalidate(folder);
  return !has_python(folder);
}

// The interpreter as the user has named it; empty if dlrun chose it.
std::string name_of_interpreter(const JobSpec& job, const Command& command, const PythonCommand& python) {
  if (python.interpreter.front() != command.path)
    return parse_hash_bang(read_start_of_program(command.path)).value_or(HashBang()).interpreter;
  if (command.arguments.size() == 1) return job.program.name;
  return lookup(command.environment, "PYTHON_EXEC").value_or(job.program.python);
}

bool is_path(const std::string& name) { return name.find('/') != std::string::npos; }

bool uses_kept_python(const JobSpec& job, const Command& command) {
  const std::string kept = kept_python_folder(job);
  return !kept.empty() && kept == find_python_folder(command.environment, command.directory);
}

bool mentions_python(const JobSpec& job, const Command& command) {
  const bool is_script = read_start_of_program(command.path).starts_with("#!");
  std::string text = join(job.program.arguments, " ") + (is_script ? read_small_file(command.path).value_or("") : "");
  for (const auto& argument : job.program.arguments) {
    const std::string path = resolve_path(command.directory, argument);
    if (argument.ends_with(".sh") && check_file(path, R_OK) == 0) text += read_small_file(path).value_or("");
  }
  return text.find("python") != std::string::npos;
}

Error lack_of_environment(const JobSpec& job, const std::string& host) {
  const char* remedy =
      job.sync.directory.empty()
          ? "put the environment, and the Python that it links to, on a file system that all nodes share"
          : "--sync sends no environment, so make one on each node";
  return {
      format("{} lacks your Python environment: there is no Python in '{}'", host, printable(job.user.python_folder)),
      format("{}; to use the nodes' own Python, deactivate yours or set PYTHON_EXEC to its path; --setup activates "
             "another",
             remedy)};
}

}  // namespace

std::string find_python_folder(const Environment& environment, const std::string& directory) {
  for (const auto& entry : search_path(environment)) {
    for (const char* name : kPythons) {
      const std::string python = resolve_path(resolve_path(directory, entry), name);
      if (check_file(python, X_OK) == 0) return is_systems(python) ? "" : parent_of(python);
    }
  }
  return {};
}

std::string kept_python_folder(const JobSpec& job) {
  if (!job.container.image.empty()) return {};
  const bool user_has_one = !job.user.python_folder.empty();
  if (user_has_one && !lacks_users_python(job)) return {};
  const std::string own = find_python_folder(current_environment(), job.directory);
  // One that the user has too, as conda's base, is what they have chosen not to use.
  return user_has_one && std::ranges::count(search_path(job.forwarded), own) > 0 ? "" : own;
}

Result<> check_python(const JobSpec& job, const Command& command, const std::string& host) {
  const auto python = python_command_of(job, command);
  if (!python) return Done{};
  const std::string name = name_of_interpreter(job, command, *python);
  if (!is_path(name) && lacks_users_python(job) && !uses_kept_python(job, command))
    return lack_of_environment(job, host);
  if (python->interpreter.front() == command.path) return Done{};
  if (is_path(name) ? check_file(resolve_path(command.directory, name), X_OK) == 0
                    : find_executable(name, command.environment).has_value())
    return Done{};
  return Error{format("{} needs {}, which {} lacks", quote(command.path), quote(name), host), "check its #! line",
               kExitCannotRun};
}

Error explain_missing_program(const JobSpec& job, const std::string& host, Error error) {
  if (!job.container.image.empty() && error.status == kExitNotFound) {
    return {error.message + ", in the container",
            "it has only the image's programs and your working and home directories; --mount adds others",
            error.status};
  }
  if (!job.user.exports_all && !job.forwarded.contains("PATH") && error.message.find("on PATH") != std::string::npos)
    error.hint = "--export has left out your PATH; add PATH to its list, or activate an environment with --setup";
  const bool is_python = job.program.name.starts_with("python") && !is_path(job.program.name);
  return is_python && lacks_users_python(job) ? lack_of_environment(job, host) : std::move(error);
}

std::string remark_on_python(const JobSpec& job, const Command& command) {
  if (!lacks_users_python(job)) return {};
  const auto python = python_command_of(job, command);
  if (python ? is_path(name_of_interpreter(job, command, *python)) : !mentions_python(job, command)) return {};
  const std::string other = find_python_folder(command.environment, command.directory);
  return format("your Python environment '{}' is missing, so python is {}", printable(job.user.python_folder),
                other.empty() ? "the system's" : format("the one in '{}'", printable(other)));
}

}  // namespace dlrun
