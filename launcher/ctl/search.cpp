#include "ctl/search.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "ctl/ssh_search.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"
#include "slurm/allocation.hpp"
#include "slurm/queue.hpp"

namespace dlrun::ctl {
namespace {

constexpr Milliseconds kTimeToDescribe = 5 * kSecond;
constexpr Milliseconds kTimeToServe = 20 * kSecond;

struct Call {
  Answer answer;
  Descriptor socket;
};

// Absent if the job has ended.
std::optional<Fields> await_answer(const Call& call, Milliseconds deadline) {
  std::array<char, 16384> buffer{};
  std::string received;
  while (true) {
    pollfd readable{call.socket.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::max<Milliseconds>(0, deadline - monotonic_now()))) == 0) {
      return Fields{"error", format("the launcher of job {} on this host does not answer", call.answer.job),
                    format("see whether its process, {}, is stopped", call.answer.head)};
    }
    const auto count = read_some(readable.fd, buffer.data(), buffer.size());
    if (count == 0) return std::nullopt;
    received.append(buffer.data(), count.value_or(0));
    auto frame = take_fields(received);
    if (!frame) return Fields{"error", "cannot read the job's answer: " + frame.error().message, ""};
    if (*frame && !(*frame)->empty()) return std::move(*frame);
  }
}

}  // namespace

std::vector<LocalCall> call_jobs_here(const std::string& job) {
  std::vector<LocalCall> calls;
  for (const ControlEnd end : {ControlEnd::kHead, ControlEnd::kAgent}) {
    for (const auto& name : list_abstract_addresses(control_socket_prefix(end) + (job.empty() ? "" : job + "/"))) {
      const std::string id(split(name, '/').at(2));
      if (std::ranges::count(calls, id, &LocalCall::job) > 0) continue;
      if (Descriptor socket = call_own_user(name)) calls.push_back({id, name, std::move(socket)});
    }
  }
  return calls;
}

std::vector<Answer> ask_here(const std::string& job, const Fields& request) {
  const std::string frame = encode_fields(request);
  std::vector<Call> calls;
  for (auto& [id, address, socket] : call_jobs_here(job)) {
    if (send(socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL) <= 0) continue;
    const pid_t head = process_at_other_end(socket.get());
    calls.push_back({{id, {}, head}, std::move(socket)});
  }
  const Milliseconds deadline = monotonic_now() + (job.empty() ? kTimeToDescribe : kTimeToServe);
  std::vector<Answer> answers;
  for (auto& call : calls) {
    auto fields = await_answer(call, deadline);
    if (!fields) continue;
    call.answer.fields = std::move(*fields);
    answers.push_back(std::move(call.answer));
  }
  return answers;
}

namespace {

// Each answer is a line that begins with this, as a site's task prolog may print too.
constexpr std::string_view kAnswerMark = "dlrun-ctl-answer";
constexpr Milliseconds kTimeToSearch = 20 * kSecond;
constexpr Milliseconds kTimeToRelay = 40 * kSecond;

// The step takes nothing from the job, so it starts at once beside the job's own.
Result<Command> relay_command(const Route& route, const Fields& arguments) {
  const auto parts = split(route.slurm_job, '+');
  std::vector<std::string> words{"srun",
                                 format("--jobid={}", parts[0]),
                                 format("--nodes={}", route.nodes),
                                 format("--ntasks={}", route.nodes),
                                 "--ntasks-per-node=1",
                                 "--overlap",
                                 "--mem=0",
                                 "--gres=none",
                                 "--cpu-bind=none",
                                 "--mpi=none",
                                 "--export=ALL",
                                 "--chdir=/",
                                 "--quiet",
                                 "--job-name=dlrun-ctl"};
  if (parts.size() > 1) words.push_back(format("--het-group={}", parts[1]));
  if (!route.host.empty()) words.push_back("--nodelist=" + route.host);
  words.insert(words.end(), {"--", resolve_path(parent_of(own_executable()), "dlrun-ctl")});
  words.insert(words.end(), arguments.begin(), arguments.end());
  return slurm_tool(std::move(words), current_environment());
}

// A step that a stopping job takes with it has done its work if it has answered.
Relayed read_relayed(const ToolResult& result) {
  Relayed relayed{.problem = result.problem};
  for (const auto line : split(result.output, '\n')) {
    const auto words = split_words(line);
    if (words.size() != 4 || words[0] != kAnswerMark) continue;
    if (auto fields = decode_fields(from_hex(words[3]).value_or("")); fields && !fields->empty())
      relayed.answers.emplace_back(words[1], Answer{std::string(words[2]), std::move(*fields)});
  }
  return relayed;
}

}  // namespace

std::vector<Relayed> ask_through_slurm(const std::vector<Route>& routes, const std::string& job,
                                       const Fields& request) {
  Fields arguments{std::string(kRelayFlag), job};
  arguments.insert(arguments.end(), request.begin(), request.end());
  std::vector<Command> commands;
  for (const auto& route : routes) {
    auto command = relay_command(route, arguments);
    if (!command) return std::vector<Relayed>(routes.size(), {.problem = command.error().message});
    commands.push_back(std::move(*command));
  }
  std::vector<Relayed> all;
  for (const auto& result : run_tools(commands, job.empty() ? kTimeToSearch : kTimeToRelay))
    all.push_back(read_relayed(result));
  return all;
}

std::shared_ptr<Connection> connect_to(const FoundJob& job) {
  if (job.login) return job.login->connection;
  const std::string& id = job.description.job;
  auto relay = job.route ? relay_command(*job.route, {format("{}{}", kControlFlag, id)}) : Error();
  return relay ? std::make_shared<Connection>(std::move(*relay)) : std::make_shared<Connection>(id);
}

std::string as_relayed(const std::vector<Answer>& answers) {
  const std::string node = lookup(current_environment(), "SLURMD_NODENAME").value_or(own_host_name());
  std::string text;
  for (const auto& answer : answers)
    text += format("{} {} {} {}\n", kAnswerMark, node, answer.job, to_hex(encode_fields(answer.fields)));
  return text;
}

namespace {

// Each look costs the controller a step.
constexpr std::size_t kMostJobsToSearch = 16;

// A job that began inside a Slurm job has an id such as 120-3fa9c2d1e07b.
std::string slurm_part_of(const std::string& id) {
  const auto dash = id.find('-');
  return dash == std::string::npos ? "" : id.substr(0, dash);
}

// Slurm gives the name that the controller finds for the caller's address, or else the address itself.
bool is_here(const std::string& host) {
  static const OwnNames own_names;
  return split(host, '.')[0] == split(own_host_name(), '.')[0] || own_names.includes(host);
}

// A head on a login node has its srun ask for the job, from a session of its own.
bool belongs_to(const Answer& local, const QueuedJob& queued) {
  if (slurm_part_of(local.job) == queued.number) return true;
  if (queued.is_batch || !is_here(queued.submit_host)) return false;
  const auto srun = read_process_status(queued.submit_session);
  return srun && srun->parent == local.head;
}

class JobSearch {
 public:
  explicit JobSearch(std::string name) : name_(std::move(name)), local_(ask_here("", {"describe"})) {}

  Findings run(bool here_only) {
    const bool is_local_id =
        std::any_of(local_.begin(), local_.end(), [&](const Answer& local) { return local.job == name_; });
    if (!here_only && !is_local_id) read_queue();
    for (const auto& local : local_) add_local(local);
    std::erase_if(queue_, [&](const QueuedJob& queued) { return !is_worth_a_look(queued); });
    if (queue_.size() > kMostJobsToSearch) {
      found_.gaps.push_back(
          format("{} Slurm jobs of yours are running, too many to look into; name one", queue_.size()));
      return std::move(found_);
    }
    look(false);
    // Under `srun dlrun`, the head is on the step's first node, which need not be the job's.
    if (!name_.empty() && found_.jobs.empty() && found_.gaps.empty()) look(true);
    return std::move(found_);
  }

 private:
  void read_queue() {
    const Environment environment = current_environment();
    if (!slurm_is_configured(environment)) return;
    auto queue = ask_queue(format("--user={}", geteuid()), environment);
    if (queue) queue_ = std::move(*queue);
    if (!queue) found_.gaps.push_back("cannot list your Slurm jobs: " + queue.error().message);
  }

  bool names(const QueuedJob& queued) const { return name_ == queued.number || name_ == queued.label; }

  void add_local(const Answer& local) {
    const auto queued =
        std::find_if(queue_.begin(), queue_.end(), [&](const QueuedJob& it) { return belongs_to(local, it); });
    const bool is_queued = queued != queue_.end();
    if (name_.empty() || name_ == local.job || name_ == slurm_part_of(local.job) || (is_queued && names(*queued)))
      found_.jobs.push_back({local, is_queued ? queued->label : slurm_part_of(local.job)});
  }

  bool is_worth_a_look(const QueuedJob& queued) {
    if (!name_.empty() && !names(queued) && slurm_part_of(name_) != queued.number) return false;
    const auto is_found_here = [&](const FoundJob& job) { return job.slurm_job == queued.label; };
    if (std::any_of(found_.jobs.begin(), found_.jobs.end(), is_found_here)) return false;
    if (queued.state != "RUNNING") {
      found_.notes.push_back(format("Slurm job {} is {}", queued.label, to_lower(queued.state)));
    } else if (!queued.is_batch && !is_here(queued.submit_host)) {
      found_.notes.push_back(format("Slurm job {} was started from {}; try there", queued.label, queued.submit_host));
    }
    return queued.state == "RUNNING";
  }

  void look(bool on_all_nodes) {
    std::vector<Route> routes;
    for (const auto& queued : queue_) {
      const std::string& job = queued.label.find('+') == std::string::npos ? queued.number : queued.label;
      routes.push_back(on_all_nodes ? Route{job, "", queued.nodes} : Route{job, queued.first_host});
    }
    const auto results = ask_through_slurm(routes, "", {"describe"});
    for (std::size_t index = 0; index < results.size(); ++index) {
      const QueuedJob& queued = queue_[index];
      const auto& [answers, problem] = results[index];
      if (answers.empty() && !problem.empty())
        found_.gaps.push_back(format("cannot look into Slurm job {}: {}", queued.label, problem));
      // The node may hold the user's other jobs too.
      for (const auto& [node, answer] : answers) {
        const auto is_same = [&id = answer.job](const FoundJob& job) { return job.description.job == id; };
        if (std::ranges::any_of(found_.jobs, is_same)) continue;
        if (slurm_part_of(answer.job) == queued.number && (name_.empty() || names(queued) || name_ == answer.job))
          found_.jobs.push_back({answer, queued.label, Route{routes[index].slurm_job, node}});
      }
    }
  }

  const std::string name_;
  const std::vector<Answer> local_;
  std::vector<QueuedJob> queue_;
  Findings found_;
};

}  // namespace

Findings find_jobs(const std::string& name, bool here_only) {
  Findings found = JobSearch(name).run(here_only);
  if (!here_only) find_over_ssh(name, found);
  return found;
}

}  // namespace dlrun::ctl
