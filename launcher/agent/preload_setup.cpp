#include "agent/preload_setup.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "agent/guard_setup.hpp"
#include "agent/installation.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace dlrun {

std::string read_start_of_program(const std::string& path) {
  std::string start(256, '\0');
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  start.resize(read_some(file.get(), start.data(), start.size()).value_or(0));
  return start;
}

std::optional<PythonCommand> python_command_of(const JobSpec& job, const Command& command) {
  std::vector<std::string> words = command.arguments;
  if (!job.program.local_rank_flag.empty()) words.push_back(job.program.local_rank_flag);
  words.insert(words.end(), job.program.arguments.begin(), job.program.arguments.end());
  return parse_python_command(command.path, words, read_start_of_program(command.path));
}

Result<PreloadSetup> find_preload_setup(const JobSpec& job, const Command& command) {
  auto python = python_command_of(job, command);
  if (!python) return Error{format("{} is not a Python program", quote(job.program.name))};

  const std::string library = own_library(kPreloadLibraryName);
  const std::string folder = own_data("preload");
  for (const std::string& file : {library, folder + "/sitecustomize.py"}) {
    if (const int problem = check_file(file, R_OK))
      return Error{format("it needs '{}': {}", printable(file), error_text(problem))};
  }
  return PreloadSetup{std::move(*python), as_list_entry(library), as_list_entry(folder), guard_library()};
}

}  // namespace dlrun
