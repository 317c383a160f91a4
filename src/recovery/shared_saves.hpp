#pragma once

#include <map>
#include <memory>
#include <set>

#include "recovery/calls.hpp"

namespace dlrun {

// Leads the processes that write one save through its steps: one makes the stage, all write, one on each node flushes,
// and one renames. The other nodes then try the same rename, for the case that each has its own disk.
//
// A framework's save is often no collective: a script may call it on one rank alone. So a process that has not come
// is awaited only for a time, and after that no longer at that place in the script.
class SharedSaves {
 public:
  // `long_wait` is for a process that has taken part before.
  SharedSaves(RecoveryOutbox& outbox, Milliseconds long_wait) : outbox_(outbox), long_wait_(long_wait) {}

  struct Request {
    Party party;
    std::string site;
    Milliseconds first_wait = 0;
    std::string target;
  };

  void begin_attempt();
  void on_save(const HookCaller& caller, const Request& request, Milliseconds now);
  void on_made(const HookCaller& caller, const std::string& stage);
  void on_next(const HookCaller& caller, Milliseconds now);
  void on_closed(const HookCaller& caller);
  void on_exit(int rank, bool has_failed, Milliseconds now);
  // A save that begins after this is a last one, by whoever is left.
  void on_attempt_ended(bool has_failed);

  void on_time(Milliseconds now);
  std::optional<Milliseconds> deadline() const;

 private:
  enum class Habit : std::uint8_t { kUnknown, kTakesPart, kStaysAway };
  enum class Phase { kWriting, kFlushing, kPublishing, kFollowing, kTorn };

  struct Site {
    std::vector<Habit> habits;  // By member.
    std::set<std::string> last_targets;
    std::set<int> last_members;
  };

  struct Member {
    HookCaller caller;
    std::string target;
  };

  struct Round {
    std::string key;
    Site* site = nullptr;
    bool is_of_job = false;
    bool is_last = false;
    bool is_late = false;  // Its first member has missed the round before, and adds its files alone.
    Milliseconds first_wait = 0;
    Phase phase = Phase::kWriting;
    std::map<int, Member> members;
    std::map<std::string, std::optional<std::string>> stages;  // By target; absent while it is being made.
    std::set<HookCaller> busy;
    Milliseconds idle_since = 0;
    std::optional<Milliseconds> deadline;
  };

  void advance(const std::shared_ptr<Round>& round, Milliseconds now);
  bool has_everyone(Round& round, Milliseconds now);
  void give_orders(Round& round);
  void tear(Round& round);
  std::vector<std::shared_ptr<Round>> open_rounds() const;

  RecoveryOutbox& outbox_;
  Milliseconds long_wait_;
  std::map<std::string, Site> sites_;                   // They outlast an attempt.
  std::map<std::string, std::shared_ptr<Round>> open_;  // Those that can still be joined.
  std::map<HookCaller, std::shared_ptr<Round>> rounds_;
  std::map<int, bool> exits_;  // Whether the rank has failed.
  bool has_ended_ = false;
};

}  // namespace dlrun
