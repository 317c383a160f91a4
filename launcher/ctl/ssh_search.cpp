#include "ctl/ssh_search.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <list>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "record/folders.hpp"
#include "record/history.hpp"
#include "record/output_log.hpp"
#include "record/routes.hpp"

namespace dlrun::ctl {
namespace {

// It marks a job that needs no more search, and names the host that has its record, if any has.
constexpr std::string_view kEndedName = "ended-on";

constexpr Milliseconds kHeadStart = kSecond;  // Of each node over the next.
constexpr Milliseconds kTimeToLogIn = 8 * kSecond;
constexpr Milliseconds kTimeToDescribe = 5 * kSecond;
constexpr Milliseconds kTimeToSearch = 30 * kSecond;
constexpr Milliseconds kPause = 5;
constexpr std::size_t kMostLogins = 8;  // They may all pass through one sshd.
constexpr std::size_t kEnoughWitnesses = 16;

// The node's dlrun may be a copy that is on no PATH, so this runs the program of a process that listens for the job.
// Anyone can make a socket of that name, hence the checks.
constexpr std::string_view kRelayScript = R"sh(
for pid in $(sed -n "s,.* @dlrun-[a-z]*/$(id -u)/{0}/\([0-9]*\)/.*,\1,p" /proc/net/unix); do
  case $([ -O /proc/$pid ] && readlink /proc/$pid/exe) in */dlrun | */dlrun\ \(deleted\)) exec /proc/$pid/exe {1}{0};; esac
done
echo; echo {2}
)sh";

// As state_folder and Record::find do. The node may have no dlrun any more.
constexpr std::string_view kFetchScript = R"sh(
case $XDG_STATE_HOME in /*) ;; *) XDG_STATE_HOME=$HOME/.local/state;; esac
cd "$XDG_STATE_HOME/dlrun/jobs/{0}" && exec cat "$(ls -t {1} {2}/{1} | head -n 1)"
exit
)sh";

// It goes into shell code.
bool is_job_id(const std::string& name) {
  return !name.empty() &&
         std::ranges::all_of(name, [](unsigned char it) { return std::isalnum(it) != 0 || it == '-'; });
}

std::shared_ptr<Connection> log_in(const Routes& routes, const Routes::Node& node, const std::string& job) {
  const bool has_directory = check_directory(routes.directory, X_OK) == 0;
  return std::make_shared<Connection>(
      Command{node.command[0], node.command, current_environment(), has_directory ? routes.directory : ""},
      format(kRelayScript, job, kControlFlag, no_job_line()));
}

class NodeSearch {
 public:
  NodeSearch(std::string job, std::string folder, Routes routes)
      : job_(std::move(job)), folder_(std::move(folder)), routes_(std::move(routes)) {}

  void run(Findings& found) {
    const Milliseconds deadline = monotonic_now() + kTimeToSearch;
    while (!running_ && !is_proved_over() && (next_ < routes_.nodes.size() || !visits_.empty()) &&
           monotonic_now() < deadline) {
      begin_visit();
      visits_.remove_if([this](Visit& visit) { return !running_ && advance(visit); });
      poll(nullptr, 0, kPause);
    }
    if (running_ || silent_) return found.jobs.push_back(running_ ? *running_ : *silent_);
    if (!journal_.empty()) replace_record_file(folder_, kJournalName, journal_);
    if (has_end_ || without_job_ == routes_.nodes.size()) {
      replace_record_file(folder_, kEndedName, holder_);
    } else if (without_job_ < std::min(routes_.nodes.size() / 2 + 1, kEnoughWitnesses)) {
      found.gaps.push_back(format("cannot reach job {} on {}; if its nodes are gone for good, remove {}", job_,
                                  problem_, printable(resolve_path(folder_, kRoutesName))));
    }
  }

 private:
  struct Visit {
    std::string host;
    std::shared_ptr<Connection> connection;
    Milliseconds deadline = 0;
    bool has_asked = false;
  };

  bool is_proved_over() const { return has_end_ && without_job_ >= kEnoughWitnesses; }

  // Once a node has failed to give the job, the others do not wait their turn.
  void begin_visit() {
    const Milliseconds now = monotonic_now();
    const bool is_due = visits_.size() < next_ || now >= next_time_;
    if (next_ == routes_.nodes.size() || visits_.size() == kMostLogins || !is_due) return;
    const Routes::Node& node = routes_.nodes[next_++];
    visits_.push_back({node.host, log_in(routes_, node, job_), now + kTimeToLogIn});
    next_time_ = now + kHeadStart;
  }

  // Returns whether the visit is over.
  bool advance(Visit& visit) {
    Connection& connection = *visit.connection;
    const Connection::State state = connection.await_opening(0);
    if (state == Connection::State::kNoJob) {
      ++without_job_;
      fetch_journal(visit);
      return true;
    }
    if (state == Connection::State::kOpen && !std::exchange(visit.has_asked, true)) {
      visit.deadline = monotonic_now() + kTimeToDescribe;
      connection.send({"describe"});
    }
    const auto answer = visit.has_asked ? connection.await_answer(0) : std::nullopt;
    if (answer && answer->front() == "ok") {
      running_ = {.description = {job_, *answer}, .login = Login{visit.host, visit.connection}};
      return true;
    }
    if (!answer && state != Connection::State::kBroken && monotonic_now() < visit.deadline) return false;
    if (visit.has_asked) {
      connection.close();
      silent_ = {.description = {job_, no_head_answer()}, .login = Login{visit.host, visit.connection}};
    }
    problem_ = format("{}: {}", visit.host, connection.problem());
    return true;
  }

  // Each node that has had the head has one. The last head's is the latest.
  void fetch_journal(const Visit& visit) {
    std::string text;
    visit.connection->run_last(format(kFetchScript, job_, kJournalName, kOutputLinkName),
                               [&](std::string_view bytes) { text += bytes; });
    const auto events = read_events(text);
    if (events.empty() || events.back().time < last_event_) return;
    last_event_ = events.back().time;
    has_end_ = !read_history(events).outcome.empty();
    journal_ = std::move(text);
    holder_ = visit.host;
  }

  const std::string job_;
  const std::string folder_;
  const Routes routes_;

  std::list<Visit> visits_;
  std::size_t next_ = 0;
  Milliseconds next_time_ = 0;

  std::optional<FoundJob> running_;
  std::optional<FoundJob> silent_;  // A node has an agent, which gets no answer from its head.
  std::size_t without_job_ = 0;
  std::string problem_ = "its nodes";

  std::string journal_;
  std::string holder_;
  Milliseconds last_event_ = 0;
  bool has_end_ = false;
};

// Leaves out the runs of NUL bytes, since this copy may have what the node's lacks. Returns 0 or an errno value.
int merge(int file, std::int64_t offset, std::string_view bytes) {
  for (std::size_t start = 0; (start = bytes.find_first_not_of('\0', start)) != std::string_view::npos;) {
    const std::string_view part = bytes.substr(start, bytes.find('\0', start) - start);
    const ssize_t count = pwrite(file, part.data(), part.size(), offset + static_cast<std::int64_t>(start));
    if (count < 0) return errno;
    start += count;
  }
  return 0;
}

}  // namespace

void find_over_ssh(const std::string& name, Findings& found) {
  const std::string records = records_of_user(current_environment());
  if (records.empty()) return;
  for (const std::string& job : name.empty() ? list_directory(records) : std::vector{name}) {
    const std::string folder = resolve_path(records, job);
    const auto is_this = [&](const FoundJob& it) { return it.description.job == job; };
    if (!is_job_id(job) || std::ranges::any_of(found.jobs, is_this)) continue;
    auto routes = read_routes(folder);
    if (routes && !is_present(resolve_path(folder, kEndedName))) NodeSearch(job, folder, std::move(*routes)).run(found);
  }
}

Result<> fetch_output(const std::string& job) {
  const Record record{job, resolve_path(records_of_user(current_environment()), job)};
  const auto holder = is_job_id(job) ? read_small_file(resolve_path(record.folder, kEndedName)) : std::nullopt;
  const Routes routes = read_routes(record.folder).value_or(Routes());
  const auto node = std::ranges::find(routes.nodes, holder, &Routes::Node::host);
  std::string path = record.find(kOutputLogName);
  if (node == routes.nodes.end() || has_end_entry(path)) return Done{};
  if (path.empty()) path = resolve_path(record.folder, kOutputLogName);

  const auto connection = log_in(routes, *node, job);
  if (connection->await_opening(kTimeToLogIn) != Connection::State::kNoJob)
    return Error{format("cannot fetch the output of job {} from {}: {}", job, node->host, connection->problem())};
  Descriptor file;
  std::int64_t offset = 0;
  int problem = 0;
  connection->run_last(format(kFetchScript, job, kOutputLogName, kOutputLinkName), [&](std::string_view bytes) {
    if (!file) file = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (problem == 0) problem = file ? merge(file.get(), offset, bytes) : errno;
    offset += std::ssize(bytes);
  });
  if (problem != 0) return file_error("write", path, problem);
  return Done{};
}

}  // namespace dlrun::ctl
