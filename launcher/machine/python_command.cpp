#include "machine/python_command.hpp"

#include <fcntl.h>
#include <unistd.h>
#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

// python, python3.12, python3.13t; not python3-config or python_job.sh.
bool is_python(std::string_view path) {
  constexpr std::string_view kStem = "python";
  const std::string name = name_of(path);
  return name.starts_with(kStem) && name.find_first_not_of("0123456789.dt", kStem.size()) == std::string::npos;
}

std::optional<PythonCommand> parse_options(const std::string& path, const std::vector<std::string>& words) {
  PythonCommand command{{path}};
  for (std::size_t index = 1; index < words.size() && words[index] != "-"; ++index) {
    const std::string& word = words[index];
    if (!word.starts_with('-') || word == "--") {
      command.head = index + (word == "--" ? 2 : 1);
      if (command.head <= words.size()) command.script = words[command.head - 1];
      break;
    }
    // In a bundle such as -uWerror or -um, the first letter that takes a value takes the rest or the next word.
    const std::size_t taker = word.starts_with("--") ? std::string::npos : word.find_first_of("cmWX");
    const bool takes_next = taker == word.size() - 1 || word == "--check-hash-based-pycs";
    if (taker != std::string::npos && (word[taker] == 'c' || word[taker] == 'm')) {
      if (taker > 1) command.interpreter.push_back(word.substr(0, taker));
      command.head = index + (takes_next ? 2 : 1);
      if (word[taker] == 'm' && command.head <= words.size())
        command.module = takes_next ? words[index + 1] : word.substr(taker + 1);
      break;
    }
    command.interpreter.push_back(word);
    if (takes_next && ++index < words.size()) command.interpreter.push_back(words[index]);
  }
  return command.head > 0 && command.head <= words.size() ? std::optional(command) : std::nullopt;
}

}  // namespace

std::optional<HashBang> parse_hash_bang(std::string_view start) {
  if (!start.starts_with("#!")) return std::nullopt;
  const std::string_view line = trim(start.substr(2, start.find('\n') - 2));
  const auto words = split_words(line);
  if (words.empty()) return std::nullopt;
  const std::size_t named = words.size() > 2 && words[1] == "-S" ? 2 : words.size() == 2 ? 1 : 0;
  const bool through_env =
      name_of(words[0]) == "env" && !words[named].starts_with('-') && words[named].find('=') == std::string_view::npos;
  HashBang hash_bang{{std::string(words[0])}, std::string(words[through_env ? named : 0])};
  if (words.size() > 1) hash_bang.command.emplace_back(trim(line.substr(words[0].size())));
  return hash_bang;
}

std::optional<PythonCommand> parse_python_command(const std::string& path, const std::vector<std::string>& arguments,
                                                  std::string_view start) {
  if (is_python(path)) return parse_options(path, arguments);
  auto hash_bang = parse_hash_bang(start);
  if (!hash_bang || !is_python(hash_bang->interpreter)) return std::nullopt;
  return PythonCommand{std::move(hash_bang->command), 1, path};
}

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
