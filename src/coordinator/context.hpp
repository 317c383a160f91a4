#pragma once

#include <compare>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/commit.hpp"
#include "coordinator/task.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// One connection of a client. Its number is never reused.
struct Caller {
  int agent = 0;
  std::int64_t client = 0;
  int rank = 0;

  auto operator<=>(const Caller&) const = default;
};

// An error reply; docs/client-protocol.md lists the codes.
struct Refusal {
  const char* code = "usage";
  std::string message;
  int status = 1;
  std::optional<int> culprit;  // The rank whose own trouble this is.
};

// Ranks that wait for others.
struct Wait {
  std::string what;  // Reads after "wait in": "barrier 'epoch'", "checkpoint 100".
  std::vector<int> ranks;
  std::vector<int> missing;
};

Refusal io_refusal(const Error& error);

// As describe_ranks, but "rank 3 and 900 others" for many, so that telling each rank of a large job is quick.
std::string describe_many_ranks(const std::set<int>& ranks);

using Timeout = std::optional<Milliseconds>;
using Assignments = std::map<int, FileTask>;       // By agent.
using Answers = std::map<int, FileOperationDone>;  // Likewise.

// What all parts of the coordinator work with: who is in the job, replies, alarms, and rounds of file operations.
class CoordinatorContext {
 public:
  // Rings unless it is destroyed first.
  class Alarm {
   public:
    Alarm() = default;
    Alarm(CoordinatorContext& context, Timeout delay, std::function<void()> ring);
    Alarm(Alarm&& other) noexcept : context_(std::exchange(other.context_, nullptr)), key_(std::move(other.key_)) {}
    ~Alarm();

   private:
    CoordinatorContext* context_ = nullptr;
    std::pair<Milliseconds, std::int64_t> key_;
  };

  struct Notice {
    std::string text;
    bool is_warning = false;
  };

  CoordinatorContext(const JobSpec& job, const Plan& plan, int attempt);

  const JobSpec& job() const { return job_; }
  const OutputOptions& output() const { return job_.output; }
  const Plan& plan() const { return plan_; }
  int attempt() const { return attempt_; }
  const NodePlan& node_of_agent(int agent) const;
  std::string describe_rank(int rank) const;
  std::vector<int> ranks_where(const std::function<bool(int)>& test) const;

  // It runs inside a program that dlrun did not start, which takes the lease only while it saves.
  bool is_standalone = false;

  std::set<int> exited_ranks;
  std::optional<int> first_to_exit;  // The others may only have followed it.

  // The agent that holds the lease on each agent's output directory; empty without one.
  std::map<int, int> holder_of;

  std::optional<Commit> last_commit;  // For the head to take.

  void reply(const std::vector<Caller>& callers, Fields fields = {});
  void refuse(const std::vector<Caller>& callers, const Refusal& refusal);
  void say(std::string text) { notices_.push_back({std::move(text)}); }
  void warn(std::string text) { notices_.push_back({std::move(text), true}); }

  // Sends the file operations, and ends when all are answered.
  Task<Answers> round(Assignments assignments);
  Task<Answers> round(int agent, FileTask work);

  // The first error among the answers, with the names of all the nodes that gave it.
  std::optional<Error> first_error(const Answers& answers) const;

  static bool any_declined(const Answers& answers);

  // The nodes that owe an answer.
  std::string busy_hosts() const;

  // Keeps a task until it has ended.
  void keep(Task<> task);

  // The rank to blame if this one fails now, having just been refused because of it.
  std::optional<int> culprit_for(int rank) const;

  Milliseconds now() const { return now_; }
  void set_time(Milliseconds now) { now_ = now; }
  void ring_alarms();
  std::optional<Milliseconds> deadline() const;
  void on_file_operation_done(int agent, FileOperationDone done);
  std::vector<OrderEnvelope> take_envelopes() { return std::exchange(envelopes_, {}); }
  std::vector<Notice> take_notices() { return std::exchange(notices_, {}); }

 private:
  struct Round {
    std::set<int> awaited;
    Answers answers;
    std::coroutine_handle<> waiter;
  };

  void send(const std::vector<Caller>& callers, const Fields& fields);

  const JobSpec& job_;
  const Plan& plan_;
  int attempt_;
  Milliseconds now_ = 0;
  std::int64_t serial_ = 0;
  std::map<std::pair<Milliseconds, std::int64_t>, std::function<void()>> alarms_;
  std::map<std::int64_t, Round> rounds_;
  mutable std::optional<std::string> busy_hosts_;  // Every rank may be told them.
  std::map<int, std::pair<int, Milliseconds>> culprits_;
  std::vector<OrderEnvelope> envelopes_;
  std::vector<Notice> notices_;
  std::list<Task<>> tasks_;  // Last, since a task may hold an alarm.
};

// Those who wait for one thing, each with a timeout of its own.
using Waiters = std::map<Caller, CoordinatorContext::Alarm>;

// Sorted, each once.
std::vector<int> ranks_of(const Waiters& waiters);

// Empties `waiters`.
std::vector<Caller> take_callers(Waiters& waiters);

}  // namespace dlrun
