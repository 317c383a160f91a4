#include "coordinator/context.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSlowRound = 2 * kMinute;
constexpr Milliseconds kBlameLasts = 10 * kSecond;

struct Suspend : std::suspend_always {
  std::coroutine_handle<>& place;
  void await_suspend(std::coroutine_handle<> task) { place = task; }
};

}  // namespace

Refusal io_refusal(const Error& error) {
  return {"io", error.hint.empty() ? error.message : format("{}; {}", error.message, error.hint)};
}

std::string describe_many_ranks(const std::set<int>& ranks) {
  constexpr std::size_t kMostNamed = 256;
  if (ranks.size() <= kMostNamed) return describe_ranks({ranks.begin(), ranks.end()});
  return format("rank {} and {} others", *ranks.begin(), ranks.size() - 1);
}

std::vector<int> ranks_of(const Waiters& waiters) {
  std::set<int> ranks;
  for (const auto& [caller, alarm] : waiters) ranks.insert(caller.rank);
  return {ranks.begin(), ranks.end()};
}

std::vector<Caller> take_callers(Waiters& waiters) {
  std::vector<Caller> callers;
  callers.reserve(waiters.size());
  for (const auto& [caller, alarm] : waiters) callers.push_back(caller);
  waiters.clear();
  return callers;
}

CoordinatorContext::Alarm::Alarm(CoordinatorContext& context, Timeout delay, std::function<void()> ring) {
  if (!delay) return;
  context_ = &context;
  key_ = {context.now_ + *delay, ++context.serial_};
  context.alarms_.emplace(key_, std::move(ring));
}

CoordinatorContext::Alarm::~Alarm() {
  if (context_ != nullptr) context_->alarms_.erase(key_);
}

CoordinatorContext::CoordinatorContext(const JobSpec& job, const Plan& plan, int attempt)
    : job_(job), plan_(plan), attempt_(attempt) {}

const NodePlan& CoordinatorContext::node_of_agent(int agent) const {
  return *std::partition_point(plan_.nodes.begin(), plan_.nodes.end(),
                               [&](const NodePlan& node) { return node.agent < agent; });
}

std::string CoordinatorContext::describe_rank(int rank) const {
  return format("rank {} on {}", rank, plan_.node_of(rank).host);
}

std::vector<int> CoordinatorContext::ranks_where(const std::function<bool(int)>& test) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < plan_.world_size; ++rank) {
    if (test(rank)) ranks.push_back(rank);
  }
  return ranks;
}

void CoordinatorContext::reply(const std::vector<Caller>& callers, Fields fields) {
  fields.insert(fields.begin(), "ok");
  send(callers, fields);
}

void CoordinatorContext::refuse(const std::vector<Caller>& callers, const Refusal& refusal) {
  for (const auto& caller : callers) {
    if (refusal.culprit && refusal.culprit != caller.rank) culprits_[caller.rank] = {*refusal.culprit, now_};
  }
  send(callers, {"error", refusal.code, refusal.message, std::to_string(refusal.status)});
}

void CoordinatorContext::send(const std::vector<Caller>& callers, const Fields& fields) {
  std::map<int, std::vector<std::int64_t>> clients;
  for (const auto& caller : callers) clients[caller.agent].push_back(caller.client);
  std::vector<Addressee> addressees;
  addressees.reserve(clients.size());
  for (auto& [agent, numbers] : clients) addressees.push_back({agent, std::move(numbers)});
  if (addressees.size() == 1) envelopes_.push_back({addressees[0].agent, Reply{addressees[0].clients, fields}});
  if (addressees.size() > 1) envelopes_.push_back({kEveryAgent, Replies{std::move(addressees), fields}});
}

Task<Answers> CoordinatorContext::round(Assignments assignments) {
  if (assignments.empty()) co_return Answers();
  const std::int64_t number = ++serial_;
  Round& started = rounds_[number];
  busy_hosts_.reset();
  for (auto& [agent, work] : assignments) {
    started.awaited.insert(agent);
    envelopes_.push_back({agent, FileOperation{number, std::move(work)}});
  }
  const Alarm slow(*this, kSlowRound, [this] {
    warn(format("still waiting after {} for the file system of {} on {}", describe_duration(kSlowRound),
                quote(output().directory), busy_hosts()));
  });
  Suspend suspend{{}, started.waiter};
  co_await suspend;
  co_return std::move(rounds_.extract(number).mapped().answers);
}

Task<Answers> CoordinatorContext::round(int agent, FileTask work) {
  Assignments one;
  one.emplace(agent, std::move(work));
  return round(std::move(one));
}

void CoordinatorContext::on_file_operation_done(int agent, FileOperationDone done) {
  const auto found = rounds_.find(done.round);
  if (found == rounds_.end() || found->second.awaited.erase(agent) == 0) return;
  busy_hosts_.reset();
  found->second.answers.emplace(agent, std::move(done));
  if (!found->second.awaited.empty()) return;
  std::exchange(found->second.waiter, {}).resume();
  std::list<Task<>> ended;
  for (auto next = tasks_.begin(); next != tasks_.end();) {
    if (const auto task = next++; task->await_ready()) ended.splice(ended.end(), tasks_, task);
  }
  for (auto& task : ended) task.await_resume();
}

std::optional<Error> CoordinatorContext::first_error(const Answers& answers) const {
  std::optional<Error> first;
  std::vector<std::string> hosts;
  for (const auto& [agent, done] : answers) {
    if (!first) first = done.error;
    if (done.error && done.error->message == first->message) hosts.push_back(node_of_agent(agent).host);
  }
  if (first && !is_standalone) first->message = format("on {}: {}", join_briefly(hosts), first->message);
  return first;
}

bool CoordinatorContext::any_declined(const Answers& answers) {
  return std::ranges::any_of(answers, [](const auto& answer) { return answer.second.declined; });
}

std::string CoordinatorContext::busy_hosts() const {
  if (busy_hosts_) return *busy_hosts_;
  std::set<std::string> hosts;
  for (const auto& [number, started] : rounds_) {
    for (const int agent : started.awaited) hosts.insert(node_of_agent(agent).host);
  }
  return busy_hosts_.emplace(join_briefly({hosts.begin(), hosts.end()}));
}

void CoordinatorContext::keep(Task<> task) {
  if (!task.await_ready()) return tasks_.push_back(std::move(task));
  task.await_resume();  // Throws what the task threw.
}

std::optional<int> CoordinatorContext::culprit_for(int rank) const {
  const auto found = culprits_.find(rank);
  if (found == culprits_.end() || now_ - found->second.second > kBlameLasts) return std::nullopt;
  return found->second.first;
}

void CoordinatorContext::ring_alarms() {
  while (!alarms_.empty() && alarms_.begin()->first.first <= now_) alarms_.extract(alarms_.begin()).mapped()();
}

std::optional<Milliseconds> CoordinatorContext::deadline() const {
  return alarms_.empty() ? std::nullopt : std::optional(alarms_.begin()->first.first);
}

}  // namespace dlrun
