#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>

#include "base/format.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "out/directory_commands.hpp"
#include "out/job_commands.hpp"
#include "out/printing.hpp"

namespace dlrun::out {
namespace {

struct JobCommand {
  std::string_view name;
  std::string_view usage;
  std::string_view summary;
  Result<int> (*run)(client::Job&, const Arguments&);
};

struct DirectoryCommand {
  std::string_view name;
  std::string_view usage;
  std::string_view summary;
  Result<int> (*run)(const std::string& directory, const Arguments&);
};

constexpr std::array<JobCommand, 9> kJobCommands{{
    {"publish", "NAME [--writer] [-- CMD...]", "Put stdin, or what CMD makes at $DLRUN_PUBLISH_PATH, in place as NAME",
     publish},
    {"remove", "NAME...", "Remove files or trees; already gone is fine", remove},
    {"once", "NAME [--per-node] [--key K] [--share] [--timeout T] -- CMD...",
     "One caller runs CMD; all get its status, and with --share its output", once},
    {"checkpoint", "STEP [--metric NAME=VALUE]... [--timeout T] -- CMD...",
     "Every rank's CMD writes in $DLRUN_CHECKPOINT_DIR; it counts if all succeed", checkpoint},
    {"barrier", "NAME [--timeout T]", "Wait for every rank", barrier},
    {"broadcast", "NAME [--root RANK] [--timeout T]", "Copy the root's stdin to every rank's stdout", broadcast},
    {"heartbeat", "", "Tell dlrun that this rank is making progress", heartbeat},
    {"stop-requested", "", "Exit with 0 if the job is being stopped, else with 1", stop_requested},
    {"rank-dir", "", "Make this rank's own folder in the output directory, and print its path", rank_dir},
}};

constexpr std::array<DirectoryCommand, 4> kDirectoryCommands{{
    {"latest", "DIR", "Print the path of the newest sound checkpoint", run_latest},
    {"ls", "DIR [--json]", "List the checkpoints", run_ls},
    {"verify", "DIR", "Check every checkpoint against its manifest", run_verify},
    {"gc", "DIR [--keep-last N] [--keep-best N:METRIC:min|max] [--dry-run]",
     "Remove what interrupted jobs left behind, and old checkpoints if told to", run_gc},
}};

std::string usage_of(const auto& command) { return std::string(trim(format("{} {}", command.name, command.usage))); }

std::string describe(const auto& commands) {
  std::string text;
  for (const auto& command : commands) text += format("  {}\n      {}\n", usage_of(command), command.summary);
  return text;
}

// The scripts in completions/ read this text.
std::string help_text() {
  return format(R"(Usage: dlrun-out COMMAND [ARGS...]
Write a job's results and checkpoints safely, and look after them.

Examples:
  dlrun-out once data -- ./download.sh     one rank runs it; the others wait
  dlrun-out publish eval.json < result     it appears whole or not at all
  dlrun-out ls runs/first                  list a run's checkpoints

In a worker of dlrun, or alone as a job of one rank:
{}
On an output directory, with no job:
{}
Options:
  --version   print the version
  -h, --help  print this help

T is 500ms, 30s, 5m or 2h. CMD's status passes through; a timeout is 124, and
dlrun-out's own failure 125. See man dlrun-out.
)",
                describe(kJobCommands), describe(kDirectoryCommands));
}

Error misuse(const auto& command, const Error& error) {
  return {format("{}: {}", command.name, error.message),
          error.hint.empty() ? "usage: dlrun-out " + usage_of(command) : error.hint};
}

Result<int> run_in_job(const JobCommand& command, const Words& words) {
  const auto arguments = parse_arguments(words, command.usage);
  if (!arguments) return misuse(command, arguments.error());
  if (arguments->bad_value) {
    if (command.run == checkpoint) forfeit_checkpoint(*arguments);
    return misuse(command, *arguments->bad_value);
  }
  const auto job = client::Job::current();
  return job ? command.run(**job, *arguments) : as_error(job.error());
}

Result<int> run_on_directory(const DirectoryCommand& command, const Words& words) {
  const auto arguments = parse_arguments(words, command.usage);
  if (!arguments) return misuse(command, arguments.error());
  if (arguments->bad_value) return misuse(command, *arguments->bad_value);
  std::string directory = arguments->operands[0];
  if (directory.empty()) return misuse(command, Error{"DIR is an empty word"});
  while (directory.size() > 1 && directory.ends_with('/')) directory.pop_back();
  return command.run(directory, *arguments);
}

Result<int> dispatch(const Words& words) {
  const std::string see_help = "dlrun-out --help lists the commands";
  if (words.empty()) return Error{"a command is missing", see_help};
  const auto asks_help = [](const std::string& word) { return word == "--help" || word == "-h"; };
  if (std::any_of(words.begin(), std::find(words.begin(), words.end(), "--"), asks_help)) return print(help_text());
  if (words[0] == "--version") return print("dlrun-out " DLRUN_VERSION "\n");

  const Words rest(words.begin() + 1, words.end());
  std::vector<std::string_view> known{"--help", "--version"};
  for (const auto& command : kJobCommands) {
    if (command.name == words[0]) return run_in_job(command, rest);
    known.push_back(command.name);
  }
  for (const auto& command : kDirectoryCommands) {
    if (command.name == words[0]) return run_on_directory(command, rest);
    known.push_back(command.name);
  }
  return Error{"unknown command " + quote(words[0]), suggest(words[0], known).value_or(see_help)};
}

// Otherwise the next file to be opened would be taken for one. They face the wrong way, so that using them still fails.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int run(const Words& words) {
  fill_closed_streams();
  try {
    const auto status = dispatch(words);
    return status ? *status : report(status.error());
  } catch (const std::exception& exception) {
    return report({exception.what(), "check the free memory, and the limits that ulimit -a shows"});
  }
}

}  // namespace
}  // namespace dlrun::out

int main(int count, char** arguments) { return dlrun::out::run({arguments + 1, arguments + count}); }
