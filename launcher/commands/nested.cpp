#include "commands/nested.hpp"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"
#include "variables/nesting.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

// Unlike argv[0], this is the path that was executed.
const char* executed_path() {
  return reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
}

Environment without_library(Environment variables, std::string_view name) {
  std::vector<std::string> kept;
  for (const std::string_view library : split(variables["LD_PRELOAD"], ':')) {
    if (!library.empty() && name_of(library) != name) kept.emplace_back(library);
  }
  variables["LD_PRELOAD"] = join(kept, ":");
  if (kept.empty()) variables.erase("LD_PRELOAD");
  return variables;
}

Environment without_write_guard(Environment variables) {
  variables.erase(guard::kVariable);
  return without_library(std::move(variables), guard::kLibraryName);
}

Environment without_hooks_library(Environment variables) {
  return without_library(std::move(variables), kHooksLibraryName);
}

}  // namespace

void leave_worker_libraries(char** arguments) {
  if (getenv("DLRUN_HOOKS_PATH") != nullptr) change_own_environment(without_hooks_library);
  if (getenv(guard::kVariable) == nullptr) return;
  change_own_environment(without_write_guard);
  syscall(SYS_execve, executed_path(), arguments, environ);  // The C library's execve is the guard's.
}

void forget_outer_worker() {
  if (getenv("DLRUN_JOB_ID") != nullptr) change_own_environment(without_outer_worker);
}

std::optional<std::string> slurm_command_of_link() {
  const char* path = executed_path();
  if (path == nullptr || name_of(parent_of(path)) != kSlurmCommandsFolder) return std::nullopt;
  return name_of(path);
}

Error run_with_original_environment(std::vector<std::string> command) {
  if (!command.empty() && command.front() == "--") command.erase(command.begin());
  if (command.empty() || command.front().starts_with('-')) {
    return {format("{} takes a command, and no other option", kOriginalEnvironmentFlag),
            format("in a worker, write: dlrun {} sbatch job.sh", kOriginalEnvironmentFlag)};
  }
  change_own_environment(original_environment);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (auto& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  const int problem = errno;
  return {format("cannot run {}: {}", quote(command.front()), error_text(problem)), "check its name and PATH",
          problem == ENOENT ? kExitNotFound : kExitCannotRun};
}

Error run_with_original_environment(const std::string& program, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), program);
  return run_with_original_environment(std::move(arguments));
}

}  // namespace dlrun
