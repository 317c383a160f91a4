#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "coordinator/context.hpp"
#include "coordinator/visibility_tracker.hpp"

namespace dlrun {

// once: the first caller runs the work, and all others get its result or its error, for the rest of the attempt.
class Onces {
 public:
  struct Key {
    std::string name;
    std::string memo_key;     // Empty if the result is not to be remembered.
    int agent = kEveryAgent;  // For once per node.

    auto operator<=>(const Key&) const = default;
  };

  Onces(CoordinatorContext& context, VisibilityTracker& visibility) : context_(context), visibility_(visibility) {}

  void begin(const Caller& caller, const Key& key, Timeout timeout);

  bool holds(const Caller& caller) const;
  void commit(const Caller& caller, Payload result);
  void abort(const Caller& caller, const std::string& reason, int status);
  void hang_up(const Caller& caller);
  void list_waits(std::vector<Wait>& waits) const;
  void inherit_finished(const Onces& other);

 private:
  struct Once {
    std::optional<Caller> runner;  // Until it has reported.
    std::variant<std::monostate, Payload, Refusal> outcome;
    Waiters waiters;
    Milliseconds began = 0;
  };

  Task<> choose_runner(Key key, int agent);
  Task<> deliver(Key key, Caller runner, Payload result);
  void end(Once& once, std::variant<std::monostate, Payload, Refusal> outcome);
  void time_out(const Caller& caller, Milliseconds timeout);
  MemoKey memo_key(const Key& key) const;
  int memo_agent(const Key& key, int calling_agent) const;

  CoordinatorContext& context_;
  VisibilityTracker& visibility_;
  std::map<Key, Once> onces_;
  std::map<Caller, Key> key_of_;  // Waiters, and runners that have not reported yet.
};

}  // namespace dlrun
