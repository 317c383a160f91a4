#include "machine/wrappers.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/preparation.hpp"
#include "machine/python_environment.hpp"
#include "os/paths.hpp"
#include "variables/placeholders.hpp"

namespace dlrun {
namespace {

using Words = std::vector<std::string>;

// Left alone, gdb takes the program's arguments for its own, exits with 0 whatever the program did, and halts it at the
// signals that ask it to save.
void complete_gdb(Words& words) {
  const auto has = [&](const std::string& option) {
    return std::ranges::count(words, option) + std::ranges::count(words, "-" + option) > 0;
  };
  if (words.back() == "--args" || words.back() == "-args") words.pop_back();
  // The status would be that of the last command, and `bt` fails if the program has ended.
  if (!has("-args")) words.insert(words.end(), {"-ex", "echo", "--args"});
  const std::string signals = format("SIGTERM SIGSTOP SIGCONT SIGUSR1 SIGUSR2{}", has("-batch") ? " SIGINT" : "");
  words.insert(words.begin() + 1,
               {"-return-child-result", "-iex", "with confirm off -- handle " + signals + " noprint pass"});
}

// Empty if a script's interpreter is missing.
std::string binary_of(const std::string& program, const Environment& environment) {
  const auto hash_bang = parse_hash_bang(read_start_of_program(program));
  const auto path = hash_bang ? find_executable(hash_bang->interpreter, environment) : program;
  return real_path(path.value_or("")).value_or("");
}

// The words of all those that are the rank's.
Words words_for(const std::vector<Wrapper>& wrappers, const RankContext& rank) {
  Words words;
  for (const Wrapper& wrapper : wrappers) {
    if (!wraps(wrapper, rank.rank())) continue;
    for (auto& word : expand_wrapper(rank, wrapper.words)) words.push_back(std::move(word));
  }
  return words;
}

}  // namespace

Result<Wrapping> find_wrappers(const JobSpec& job, const Command& command, const std::string& host) {
  if (job.program.wrappers.empty()) return Wrapping();
  Wrapping wrapping{.python = python_command_of(job, command), .binary = binary_of(command.path, command.environment)};
  for (Wrapper wrapper : job.program.wrappers) {
    Words& words = wrapper.words;
    const auto tool = parse_python_command(words[0], words, "");
    if (tool && !tool->module.empty()) {
      if (!wrapping.python || (wrapping.python->script.empty() && wrapping.python->module.empty())) {
        return Error{format("--wrap: {} needs a script or a module to run", quote(tool->module)),
                     "give dlrun a Python file as its program"};
      }
      words.erase(words.begin());
      wrapping.modules.push_back(std::move(wrapper));
      continue;
    }
    const auto path = find_program(words[0], command, host);
    if (!path) {
      Error error{"--wrap: " + path.error().message, path.error().hint, path.error().status};
      return job.container.image.empty() ? error : explain_missing_program(job, host, error);
    }
    if (binary_of(*path, command.environment).empty())
      return Error{format("--wrap: the interpreter of {} is missing on {}", quote(*path), host), "check its #! line",
                   kExitCannotRun};
    if (name_of(words[0]) == "gdb" || name_of(words[0]).ends_with("-gdb")) complete_gdb(words);
    words[0] = *path;
    wrapping.commands.push_back(std::move(wrapper));
  }
  return wrapping;
}

Command inside_modules(const Wrapping& wrapping, const RankContext& rank, Command command) {
  const Words modules = words_for(wrapping.modules, rank);
  if (modules.empty()) return command;
  const PythonCommand& python = wrapping.python.value();
  const auto arguments = command.arguments.begin() + static_cast<std::ptrdiff_t>(python.head);
  Words words = python.interpreter;
  words.insert(words.end(), modules.begin(), modules.end());
  if (python.script.empty()) {
    words.insert(words.end(), {"-m", python.module});
  } else {
    words.push_back(python.head == 1 ? command.path : arguments[-1]);
  }
  words.insert(words.end(), arguments, command.arguments.end());
  command.path = words.front();
  command.arguments = std::move(words);
  return command;
}

Command inside_commands(const Wrapping& wrapping, const RankContext& rank, Command command) {
  const Words words = words_for(wrapping.commands, rank);
  if (words.empty()) return command;
  command.arguments.front() = std::exchange(command.path, words.front());
  command.arguments.insert(command.arguments.begin(), words.begin(), words.end());
  return command;
}

}  // namespace dlrun
