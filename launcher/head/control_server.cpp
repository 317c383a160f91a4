#include "head/control_server.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "ctl/table.hpp"
#include "head/descriptions.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"
#include "record/events.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestCommand = 60;
constexpr std::size_t kMostStackGroups = 256;
constexpr std::size_t kMostStackFrames = 200;

struct RankRow {
  int rank;
  const NodePlan& node;
  std::string state;
  const RankView* seen;  // Null unless its node has told of it.
};

std::string state_of_job(const Controller& controller) {
  if (controller.is_stopping()) return "stopping";
  if (controller.attempt().has_ended()) return "restarting";
  return controller.attempt().has_launched() ? "running" : "starting";
}

int world_size_of(const Attempt& attempt) { return attempt.has_launched() ? attempt.plan().world_size : 0; }

// Why the last checkpoint is suspect; empty if it is not.
std::string suspicion_of_last(const Attempt& attempt) {
  return attempt.coordinator() == nullptr ? "" : attempt.coordinator()->checkpoints().suspicion_of_newest();
}

// What holds up a job that is starting.
std::string delay_of(const Controller& controller) {
  if (state_of_job(controller) != "starting") return "";
  std::vector<std::string> names;
  for (const int agent : controller.attempt().unready_agents())
    names.push_back(host_label(controller.hosts()[agent], agent));
  return names.empty() ? controller.attempt().what_delays_start() : "waiting for " + join_briefly(names);
}

std::vector<RankRow> rank_rows(const Attempt& attempt, const Inspection& found) {
  constexpr std::array kStates{"sleeping", "running", "uninterruptible", "stopped", "debugged"};
  std::vector<RankRow> rows;
  for (int rank = 0; rank < world_size_of(attempt); ++rank)
    rows.push_back({rank, attempt.plan().node_of(rank), "exited", nullptr});
  for (const int rank : attempt.running_ranks()) rows.at(rank).state = "unknown";
  for (const RankView& seen : found.ranks) {
    rows.at(seen.rank).state = kStates.at(static_cast<std::size_t>(seen.state));
    rows.at(seen.rank).seen = &seen;
  }
  return rows;
}

std::string silence_of(const Inspection& found) {
  return found.silent_hosts.empty() ? "" : format("no answer from {}\n", join_briefly(found.silent_hosts));
}

// Host, state, ranks, age and command.
Fields summary_columns(const JobView& view) {
  const Program& program = view.job.program;
  const std::string command =
      (program.is_module ? "-m " : "") + name_of(program.name) + " " + join(program.arguments, " ");
  const int size = world_size_of(view.controller.attempt());
  return {own_host_name(), state_of_job(view.controller), size == 0 ? "-" : std::to_string(size),
          rounded_span(view.age), printable(trim(command).substr(0, kLongestCommand))};
}

std::string status_as_table(const JobView& view, const Inspection& found) {
  const Attempt& attempt = view.controller.attempt();
  const std::string checkpoint = view.controller.newest_checkpoint();
  const std::string suspicion = suspicion_of_last(attempt);
  const std::string delay = delay_of(view.controller);
  std::string heading =
      format("job {}: {}{}\nattempt {}, {} since the job began\nlast checkpoint: {}{}\n{}", view.job.id,
             state_of_job(view.controller), delay.empty() ? "" : ", " + delay, attempt.number(), rounded_span(view.age),
             checkpoint.empty() ? "none" : printable(checkpoint),
             suspicion.empty() ? "" : format(" (suspect: {})", suspicion), silence_of(found));
  for (const Straggler& straggler : attempt.stragglers()) heading += describe(straggler) + "\n";
  std::vector<Fields> table{{"RANK", "HOST", "PID", "STATE", "CPU", "MEMORY", "QUIET"}};
  for (const auto& [rank, node, state, seen] : rank_rows(attempt, found)) {
    if (seen == nullptr) {
      table.push_back({std::to_string(rank), node.host, "-", state, "-", "-", "-"});
    } else {
      table.push_back({std::to_string(rank), node.host, std::to_string(seen->pid), state, rounded_span(seen->cpu),
                       rounded_size(seen->resident_bytes), rounded_span(seen->since_output)});
    }
  }
  return table.size() == 1 ? heading : heading + "\n" + as_columns(table);
}

std::string status_as_json(const JobView& view, const Inspection& found) {
  using Object = nlohmann::ordered_json;
  const auto seconds = [](Milliseconds span) { return Object(static_cast<double>(span) / kSecond); };
  const auto or_null = [](const std::string& text) { return text.empty() ? Object() : Object(text); };
  const auto if_any = [](const auto& number) { return number ? Object(*number) : Object(); };
  const Attempt& attempt = view.controller.attempt();
  Object ranks = Object::array();
  for (const auto& [rank, node, state, seen] : rank_rows(attempt, found)) {
    const bool known = seen != nullptr;
    const RankActivity activity = known ? seen->activity : RankActivity();
    ranks.push_back({{"rank", rank},
                     {"host", node.host},
                     {"gpu", or_null(node.gpu_of(rank - node.first_rank).value_or(""))},
                     {"pid", known ? Object(seen->pid) : Object()},
                     {"state", state},
                     {"cpu_seconds", known ? seconds(seen->cpu) : Object()},
                     {"memory_bytes", known ? Object(seen->resident_bytes) : Object()},
                     {"quiet_seconds", known ? seconds(seen->since_output) : Object()},
                     {"step", if_any(activity.step)},
                     {"steps_per_second", activity.step ? if_any(view.rates.steps_per_second(rank)) : Object()},
                     {"collectives", if_any(activity.collectives)},
                     {"waiting_share", activity.waited ? if_any(view.rates.waiting_share(rank)) : Object()},
                     {"gpu_percent", if_any(activity.gpu_percent)},
                     {"gpu_used_bytes", if_any(activity.gpu_used_bytes)},
                     {"gpu_total_bytes", if_any(activity.gpu_total_bytes)}});
  }
  Object stragglers = Object::array();
  for (const Straggler& straggler : attempt.stragglers()) stragglers.push_back(straggler_as_json(straggler));
  const Object status{{"version", 1},
                      {"job_id", view.job.id},
                      {"host", own_host_name()},
                      {"state", state_of_job(view.controller)},
                      {"delay", or_null(delay_of(view.controller))},
                      {"attempt", attempt.number()},
                      {"seconds", seconds(view.age)},
                      {"last_checkpoint", or_null(view.controller.newest_checkpoint())},
                      {"last_checkpoint_suspect", or_null(suspicion_of_last(attempt))},
                      {"silent_hosts", found.silent_hosts},
                      {"stragglers", std::move(stragglers)},
                      {"ranks", std::move(ranks)}};
  return status.dump(2, ' ', false, Object::error_handler_t::replace) + "\n";
}

std::string stacks_as_text(const Inspection& found) {
  const auto groups = group_stacks(found.ranks);
  std::string text = groups.empty() ? "" : summarise_stacks(groups) + "\n\n";
  for (const auto& line : list_stacks(groups, kMostStackGroups, kMostStackFrames)) text += line + "\n";
  if (groups.size() > kMostStackGroups) text += format("and {} more stacks\n", groups.size() - kMostStackGroups);
  std::map<std::string, std::vector<int>> ranks_with_problem;
  for (const RankView& seen : found.ranks) {
    if (seen.stack.empty()) ranks_with_problem[seen.stack_problem].push_back(seen.rank);
  }
  for (const auto& [problem, ranks] : ranks_with_problem)
    text += format("{}: no stack{}\n", describe_ranks(ranks), problem.empty() ? "" : ": " + printable(problem));
  text += silence_of(found);
  return text.empty() ? "no rank has answered\n" : text;
}

constexpr Milliseconds kTimeForStatus = 2 * kSecond;
constexpr Milliseconds kTimeForStacks = 10 * kSecond;

// Another head may have begun the job.
Milliseconds age_of(const Journal& journal) {
  const std::string_view text = journal.text();
  const auto first = read_events(text.substr(0, text.find('\n') + 1));
  return first.empty() ? 0 : std::max<Milliseconds>(wall_clock_now() - first[0].time, 0);
}

std::optional<int> signal_called(const std::string& name) {
  for (const int signal : {SIGUSR1, SIGUSR2, SIGTERM, SIGINT, SIGQUIT, SIGKILL}) {
    const std::string known = to_lower(signal_name(signal));
    if (to_lower(name) == known || "sig" + to_lower(name) == known || name == std::to_string(signal)) return signal;
  }
  return std::nullopt;
}

}  // namespace

ControlServer::Session::Session(ControlServer& server, int number)
    : timeout([&server, number] { server.on_inspected(number, {}); }) {}

ControlServer::ControlServer(const JobSpec& job, const Controller& controller, const Journal& journal,
                             Handlers handlers)
    : job_(job),
      controller_(controller),
      journal_(journal),
      handlers_(std::move(handlers)),
      began_(monotonic_now() - age_of(journal)),
      listener_(listen_on_abstract_address(make_control_address(job.id, ControlEnd::kHead)),
                [this] { accept_callers(); }) {
  listener_.want({.read = true});
}

void ControlServer::on_concluded() {
  concluded_ = true;
  for (auto next = sessions_.begin(); next != sessions_.end();) on_inspected(next++->first, {});
}

void ControlServer::accept_callers() {
  while (Descriptor connection = accept_own_user(listener_.descriptor())) {
    const int number = ++last_number_;
    Session& session = sessions_.try_emplace(number, *this, number).first->second;
    session.socket.emplace(std::move(connection), [this, number] { read(number); });
  }
}

void ControlServer::on_call(int agent, const ControlCall& call) {
  const std::pair caller(agent, call.call);
  std::erase_if(sessions_, [&](const auto& it) { return it.second.caller == caller; });
  if (call.fields.empty()) return;
  const int number = ++last_number_;
  sessions_.try_emplace(number, *this, number).first->second.caller = caller;
  if (const auto fields = serve(number, call.fields)) answer(number, *fields);
}

void ControlServer::answer(int number, const Fields& fields) {
  const auto entry = sessions_.find(number);
  if (entry == sessions_.end()) return;
  if (entry->second.socket) return entry->second.socket->send(encode_fields(fields));
  const auto caller = entry->second.caller.value();
  sessions_.erase(entry);
  handlers_.send({caller.first, ControlAnswer{caller.second, fields}});
}

void ControlServer::read(int number) {
  Session& session = sessions_.at(number);
  session.socket->receive();
  const auto request = take_fields(session.socket->incoming());
  if (session.socket->has_ended() || !request || (*request && std::exchange(session.has_asked, true))) {
    sessions_.erase(number);
  } else if (*request) {
    if (const auto fields = serve(number, **request)) answer(number, *fields);
  }
}

// Absent when the answer comes later.
std::optional<Fields> ControlServer::serve(int number, const Fields& request) {
  if (handlers_.serve_other(request, [this, number](const Fields& fields) { answer(number, fields); }))
    return std::nullopt;
  if (request == Fields{"describe"}) {
    Fields columns = summary_columns(view());
    columns.insert(columns.begin(), "ok");
    return columns;
  }
  if (request == Fields{"journal"}) return Fields{"ok", journal_.text()};
  if (request == Fields{"stop"}) return send_signal("TERM");
  if (request.size() == 2 && request[0] == "signal") return send_signal(request[1]);
  if (request == Fields{"status"} || request == Fields{"status", "json"}) {
    const auto word = request.size() == 1 ? status_as_table : status_as_json;
    inspect(number, Inspect::Depth::kRanks, kTimeForStatus,
            [this, word](const Inspection& found) { return word(view(), found); });
    return std::nullopt;
  }
  if (request != Fields{"stacks"})
    return Fields{"error", "the job's dlrun does not know that request", "use the dlrun-ctl that came with it"};
  if (!has_ranks()) return Fields{"error", "no rank is running", "dlrun-ctl status tells why"};
  inspect(number, Inspect::Depth::kStacks, kTimeForStacks, stacks_as_text);
  return std::nullopt;
}

Fields ControlServer::send_signal(const std::string& name) {
  const auto signal = signal_called(name);
  if (!signal) return {"error", "cannot send the signal " + quote(name), "give USR1, USR2, TERM, INT, QUIT or KILL"};
  if (*signal != SIGUSR1 && *signal != SIGUSR2) {
    handlers_.stop(*signal);
    return {"ok", format("job {} is stopping\n", job_.id)};
  }
  if (!has_ranks()) return {"error", "no rank is running", "dlrun-ctl status tells why"};
  handlers_.pass_signal(*signal);
  return {"ok", format("job {} passes {} to the ranks that catch it\n", job_.id, signal_name(*signal))};
}

void ControlServer::inspect(int number, Inspect::Depth depth, Milliseconds limit, Wording wording) {
  Session& session = sessions_.at(number);
  session.wording = std::move(wording);
  if (!has_ranks()) return on_inspected(number, {});
  session.timeout.start(limit + kSecond);  // An attempt that ends takes its inspections with it.
  handlers_.inspect(depth, limit, [this, number](const Inspection& found) { on_inspected(number, found); });
}

void ControlServer::on_inspected(int number, const Inspection& found) {
  const auto entry = sessions_.find(number);
  if (entry == sessions_.end() || !entry->second.wording) return;
  Session& session = entry->second;
  session.timeout.stop();
  rates_.add(controller_.attempt().number(), found.ranks, monotonic_now());
  answer(number, {"ok", std::exchange(session.wording, {})(found)});
}

JobView ControlServer::view() const { return {job_, controller_, monotonic_now() - began_, rates_}; }

}  // namespace dlrun
