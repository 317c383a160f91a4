#include "client/solo_once.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/process.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "output/memo.hpp"

namespace dlrun::client {
namespace {

Outcome<Turn> as_turn(const Outcome<std::string>& outcome) {
  if (!outcome) return outcome.error();
  return Turn{.result = *outcome};
}

}  // namespace

class SoloOnces::Run final : public Work {
 public:
  Run(Entry& entry, const std::string& root, MemoKey memo) : entry_(entry), root_(root), memo_(std::move(memo)) {}

  Outcome<> commit(const Commit& commit) override {
    std::string result(commit.result);
    if (const auto kept = memo_.key.empty() ? Done{} : keep(result); !kept) {
      warn(format("once {} will run again after a restart: {}", quote(memo_.name), kept.error().message));
    }
    finish(entry_, std::move(result));
    return Done{};
  }

  void abort(const std::string& reason, int exit_status) override {
    finish(entry_, Failure{DLRUN_ERROR_FAILED, format("once {} failed: {}", quote(memo_.name), reason), exit_status});
  }

 private:
  // The work's files must be durable before the memo that vouches for them.
  Result<> keep(const std::string& result) const {
    if (const int problem = make_directories(root_)) return Error{error_text(problem)};
    const Descriptor folder(open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder || syncfs(folder.get()) != 0) return Error{error_text(errno)};
    return remember(root_, memo_, {"bytes", result});
  }

  Entry& entry_;
  const std::string& root_;
  MemoKey memo_;
};

Outcome<Turn> SoloOnces::begin(const OnceRequest& request) {
  auto lock = lock_process();
  Entry& entry = entries_[{request.name, request.per_node, request.key}];
  const bool is_first = !entry.outcome && entry.runner != fork_depth();
  if (is_first) entry = {.runner = fork_depth()};
  lock.unlock();
  return is_first ? start(entry, request) : await(entry, request);
}

Outcome<Turn> SoloOnces::start(Entry& entry, const OnceRequest& request) {
  const std::string& root = *identity_.output_dir;
  MemoKey memo{request.name, request.key, request.per_node ? identity_.host : ""};
  if (!memo.key.empty()) {
    if (auto earlier = recall(root, memo)) {
      finish(entry, std::move(earlier->data));
    } else if (const auto forgotten = forget(root, memo); !forgotten) {
      finish(entry, as_failure(DLRUN_ERROR_IO, forgotten.error()));
    }
    if (entry.outcome) return as_turn(*entry.outcome);
  }
  return Turn{std::make_unique<Run>(entry, root, std::move(memo))};
}

Outcome<Turn> SoloOnces::await(Entry& entry, const OnceRequest& request) {
  auto lock = lock_process();
  if (entry.outcome) return as_turn(*entry.outcome);
  const Alarm alarm;
  if (request.timeout) alarm.ring_after(*request.timeout);
  entry.alarms.push_back(&alarm);
  lock.unlock();
  const bool rang = alarm.wait();
  lock.lock();
  std::erase(entry.alarms, &alarm);
  if (entry.outcome) return as_turn(*entry.outcome);
  if (!rang) return interrupted();
  return Failure{DLRUN_ERROR_TIMEOUT, format("once {} is still running in this process after {}", quote(request.name),
                                             describe_duration(request.timeout.value_or(0)))};
}

void SoloOnces::finish(Entry& entry, Outcome<std::string> outcome) {
  const auto lock = lock_process();
  entry.outcome = std::move(outcome);
  for (const Alarm* alarm : entry.alarms) alarm->ring_after(0);
}

}  // namespace dlrun::client
