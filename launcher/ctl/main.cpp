#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <exception>

#include "base/format.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "ctl/attach.hpp"
#include "ctl/logs.hpp"
#include "ctl/protocol.hpp"
#include "ctl/report.hpp"
#include "ctl/search.hpp"
#include "ctl/table.hpp"
#include "ctl/top.hpp"
#include "os/own_lines.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun::ctl {
namespace {

// The scripts in completions/ read this text.
constexpr std::string_view kCtlHelp = R"(Usage: dlrun-ctl COMMAND [--here]
Look at, signal or stop a job.

Examples:
  dlrun-ctl status            is my one job making progress?
  dlrun-ctl stacks 120        where are the ranks of Slurm job 120?
  dlrun-ctl signal USR1 120   tell them to save, if they catch USR1

Commands:
  list [--all]
      Your running jobs, and with --all the finished ones too
  report [JOB] [--json] [--html FILE]
      What has happened, and where the time went; the page has a timeline
  status [JOB] [--json]
      The attempt, the last checkpoint, and a line for each rank
  top [JOB]
      A live table of the ranks' step rates, waiting and GPUs
  stacks [JOB]
      Where the ranks are, with equal stacks grouped
  signal USR1|USR2|TERM|INT|QUIT|KILL [JOB]
      USR1 and USR2 reach each rank once; the others stop the job
  stop [JOB]
      Ask the ranks to stop, and kill them after the job's grace period
  detach [JOB]
      Free the job's terminal, and keep its output from now on
  attach [JOB]
      Follow a detached job: Ctrl-C stops it, and Ctrl-\ leaves it running
  logs [JOB] [-f] [--ranks LIST] [--attempt N]
      A detached job's output so far; -f follows it

Options:
  --here      with any command: ask nothing of Slurm or other hosts
  --version   print the version
  -h, --help  print this help

JOB is dlrun's id or Slurm's, and may be left out when you have one job. A Slurm
job can be reached from a login node; any other, on its nodes and where dlrun
was started. See man dlrun-ctl.
)";

struct Invocation {
  Fields request;  // As in protocol.hpp, or "list".
  std::string job;
  bool here_only = false;
  bool follows = false;
  OutputFilter filter;
  bool lists_all = false;
  std::string html;
};

// Throws CLI11's exceptions for --help and --version.
Result<Invocation> parse_invocation(const Fields& words) {
  const std::string see_help = "dlrun-ctl --help lists the commands";
  Invocation call;
  bool json = false;
  std::string signal;
  CLI::App app;
  app.allow_extras()->fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", DLRUN_VERSION);
  app.add_flag("--here", call.here_only);
  app.add_flag("--json", json);
  const std::vector<std::string_view> commands{"list",   "report", "status", "top",    "stacks",
                                               "signal", "stop",   "detach", "attach", "logs"};
  for (const auto name : commands) {
    CLI::App* command = app.add_subcommand(std::string(name));
    if (name == "signal") command->add_option("NAME", signal);
    if (name != "list") command->add_option("JOB", call.job);
  }
  std::optional<std::string> ranks;
  std::optional<std::string> attempt;
  CLI::App* logs = app.get_subcommand("logs");
  logs->add_flag("-f", call.follows);
  logs->add_option("--ranks", ranks);
  logs->add_option("--attempt", attempt);
  app.get_subcommand("list")->add_flag("--all", call.lists_all);
  app.get_subcommand("report")->add_option("--html", call.html);
  app.parse(Fields(words.rbegin(), words.rend()));

  const Fields extras = app.remaining(true);
  for (const auto& word : words) {
    // An unset variable in a script must not come to mean the one job that is running. Nor must what CLI11 skips.
    if (word.empty()) return Error{"an argument is empty", see_help};
    if (word == "++" || word == "--" || (word.starts_with('-') && std::ranges::count(extras, word) > 0)) {
      return Error{"unknown option " + quote(word),
                   suggest(word, {"--here", "--json", "--all", "--html", "--ranks", "--attempt", "--help", "--version"})
                       .value_or(see_help)};
    }
  }
  if (app.get_subcommands().empty()) {
    if (extras.empty()) return Error{"a command is missing", see_help};
    return Error{"unknown command " + quote(extras[0]), suggest(extras[0], commands).value_or(see_help)};
  }
  const std::string command = app.get_subcommands()[0]->get_name();
  if (!extras.empty()) return Error{format("{} does not take {}", command, quote(extras.back())), see_help};
  if (json && command != "status" && command != "report") return Error{"only status and report take --json", see_help};
  if (command == "signal" && signal.empty()) return Error{"signal needs a name", "write dlrun-ctl signal USR1"};
  if (ranks && !(call.filter.ranks = parse_rank_set(*ranks)))
    return Error{"--ranks takes ranks such as 0,4-7", see_help};
  if (attempt && !(call.filter.attempt = parse_in_range(*attempt, 0, INT_MAX)))
    return Error{"--attempt takes a number from 0", see_help};
  call.request = {command};
  if (command == "signal") call.request.push_back(signal);
  if (json) call.request.emplace_back("json");
  return call;
}

std::string as_job_table(const std::vector<FoundJob>& jobs, std::vector<Fields> table = {}) {
  table.insert(table.begin(), {"JOB", "SLURM", "HOST", "STATE", "RANKS", "AGE", "COMMAND"});
  for (const auto& [description, slurm_job, route, login] : jobs) {
    Fields row{description.job, slurm_job.empty() ? "-" : slurm_job};
    if (description.fields[0] == "ok") {
      row.insert(row.end(), description.fields.begin() + 1, description.fields.end());
    } else {
      row.insert(row.end(), {route ? route->host : login ? login->host : own_host_name(), "silent"});
    }
    row.resize(table[0].size(), "-");
    table.push_back(std::move(row));
  }
  return as_columns(table);
}

// Never a guess: the command may be `stop`.
Result<FoundJob> choose_job(const Findings& found, const std::string& name) {
  if (found.jobs.size() > 1) {
    return Error{format("{} jobs {}:\n{}", found.jobs.size(), name.empty() ? "are running" : "are in Slurm job " + name,
                        trim(as_job_table(found.jobs))),
                 "name one as in the first column"};
  }
  if (found.jobs.size() == 1 && (!name.empty() || found.gaps.empty())) return found.jobs[0];
  if (!found.gaps.empty()) {
    return Error{join(found.gaps, "\n"),
                 "name a job of this host by dlrun's id, or run dlrun-ctl --here on the launcher's host"};
  }
  std::string message =
      name.empty() ? "found no running job of yours" : "found no running job of yours called " + quote(name);
  if (!found.notes.empty()) message += "\n" + join_briefly(found.notes);
  return Error{message,
               "outside Slurm, run dlrun-ctl on a node of the job or where dlrun was started; for a joined job, on the "
               "host of its rendezvous address. A job that has ended has its record only where dlrun was started, and "
               "on the node of its last head"};
}

Result<std::string> ask(const FoundJob& job, const Fields& request) {
  const std::string& id = job.description.job;
  std::vector<Answer> answers;
  if (job.route) {
    Relayed relayed = ask_through_slurm({*job.route}, id, request).at(0);
    if (relayed.answers.empty() && !relayed.problem.empty())
      return Error{format("cannot reach job {} on {}: {}", id, job.route->host, relayed.problem)};
    for (auto& [node, answer] : relayed.answers) answers.push_back(std::move(answer));
  } else if (job.login) {
    answers.push_back({id, job.login->connection->ask(request).value_or(no_head_answer())});
  } else {
    answers = ask_here(id, request);
  }
  if (answers.empty()) return Error{format("job {} has ended", id)};
  Fields& fields = answers[0].fields;
  fields.resize(3);
  if (fields[0] != "ok") return Error{fields[1], fields[2]};
  return fields[1];
}

// The head moves in answer to this, and an agent that has passed the call on then gives it up.
Result<std::string> detach(const FoundJob& job, bool here_only) {
  auto answer = ask(job, {"detach"});
  if (answer || answer.error().message != no_head_answer()[1]) return answer;
  const Findings found = find_jobs(job.description.job, here_only);
  return found.jobs.empty() ? answer : ask(found.jobs[0], {"detach"});
}

// A job that runs, or else one that has a record.
Result<FollowedJob> choose_followed(const Findings& found, const Invocation& call) {
  const auto job = choose_job(found, call.job);
  if (job) return FollowedJob{job->description.job, *job, std::nullopt, call.here_only};
  const bool may_have_ended = found.jobs.empty() && (found.gaps.empty() || !call.job.empty());
  const auto record = may_have_ended ? record_called(call.job) : std::nullopt;
  if (!record) return job.error();
  return FollowedJob{record->id, std::nullopt, record, call.here_only};
}

Result<std::string> dispatch(const Fields& words) try {
  if (words.size() == 1 && words[0].starts_with(kControlFlag))
    _exit(relay_requests(words[0].substr(kControlFlag.size())));
  if (words.size() >= 3 && words[0] == kRelayFlag)
    return as_relayed(ask_here(words[1], {words.begin() + 2, words.end()}));
  const auto call = parse_invocation(words);
  if (!call) return call.error();
  const Findings found = find_jobs(call->job, call->here_only);
  if (call->request[0] == "list") {
    for (const auto& gap : found.gaps) write_all(STDERR_FILENO, lines_of("dlrun-ctl", gap, Tone::kWarning));
    return as_job_table(found.jobs, call->lists_all ? recorded_jobs(found.jobs) : std::vector<Fields>());
  }
  if (call->request[0] == "report") {
    return report({call->job, call->request.back() == "json", call->html}, found,
                  [](const FoundJob& job) { return ask(job, {"journal"}); });
  }
  if (call->request[0] == "attach" || call->request[0] == "logs") {
    auto followed = choose_followed(found, *call);
    if (!followed) return followed.error();
    if (call->request[0] == "attach") attach(std::move(*followed));
    const auto shown = logs(std::move(*followed), call->filter, call->follows);
    return shown ? Result<std::string>("") : shown.error();
  }
  const auto job = choose_job(found, call->job);
  if (job && call->request[0] == "top") return top({*job, call->here_only});
  if (job && call->request[0] == "detach") return detach(*job, call->here_only);
  return job ? ask(*job, call->request) : job.error();
} catch (const CLI::CallForHelp&) {
  return std::string(kCtlHelp);
} catch (const CLI::CallForVersion&) {
  return std::string("dlrun-ctl " DLRUN_VERSION "\n");
} catch (const CLI::ParseError& error) {
  return Error{printable(error.what()), "dlrun-ctl --help lists the commands"};
}

int fail(const Error& error) {
  write_all(STDERR_FILENO, lines_of("dlrun-ctl", error));
  return error.status;
}

int run(const Fields& words) {
  // Otherwise a socket could be taken for a standard stream.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  try {
    const auto text = dispatch(words);
    if (!text) return fail(text.error());
    const int problem = write_all(STDOUT_FILENO, *text);
    return problem == 0 ? 0 : fail({"cannot write to stdout: " + error_text(problem)});
  } catch (const std::exception& exception) {
    return fail({exception.what(), "check the free memory, and the limits that ulimit -a shows"});
  }
}

}  // namespace
}  // namespace dlrun::ctl

int main(int count, char** arguments) { _exit(dlrun::ctl::run({arguments + 1, arguments + count})); }
