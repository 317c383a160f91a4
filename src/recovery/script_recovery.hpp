#pragma once

#include "recovery/shared_saves.hpp"
#include "recovery/stop_agreement.hpp"
#include "recovery/trainings.hpp"

namespace dlrun {

// What a head leaves to its successor.
struct ScriptMemory {
  ScriptHistory history;
  std::vector<std::string> failed_loads;  // A path for each.
  std::string newest_checkpoint;
};

// The head's side of the hooks, for a script that knows nothing of dlrun. It lasts as long as the job. It answers the
// calls of protocol/hooks.hpp, and from them knows whether an attempt has got anywhere.
class ScriptRecovery {
 public:
  ScriptRecovery(const std::string& job_id, const Timeouts& timeouts, ScriptHistory earlier);

  // Whether a hook's frame of this name is for the head.
  static bool takes(std::string_view name);

  void begin_attempt();
  void on_call(int agent, const HookCall& call, Milliseconds now);
  void on_exit(const Exited& exited, Milliseconds now);
  void on_attempt_ended(bool has_failed);
  void on_time(Milliseconds now) { saves_.on_time(now); }
  std::optional<Milliseconds> deadline() const { return saves_.deadline(); }

  RecoveryOutbox take_outbox() { return std::exchange(outbox_, {}); }
  // Absent if it has not changed since this was last asked.
  std::optional<ScriptHistory> take_history();

  ScriptMemory memory() const;
  void recall(ScriptMemory memory);

  // Of the whole job; empty for none.
  const std::string& newest_checkpoint() const { return newest_checkpoint_; }
  bool has_resumed() const { return has_resumed_; }

  // Of the present attempt.
  const std::string& loaded() const { return attempt_.loaded; }
  bool has_saved() const { return attempt_.last_save.has_value(); }

  // Call once for each failed attempt, with the rank that was its cause. True if that rank raised the exception of an
  // earlier attempt, with no progress since. `has_committed` is about checkpoints that were saved through dlrun.
  bool is_crash_loop(std::optional<int> rank, bool has_committed, Milliseconds duration);

  // What a restart will redo, for an attempt that ran between these times. Empty if that is not worth saying.
  std::string describe_loss(Milliseconds began, Milliseconds ended) const;

 private:
  struct Raised {
    std::string exception;
    std::string lines;
    std::string counters;

    bool operator==(const Raised&) const = default;
  };

  struct AttemptFacts {
    std::string loaded;
    std::optional<Milliseconds> last_save;
    std::optional<std::int64_t> step;
    std::map<int, Raised> raised;      // By rank.
    std::set<int> asked_to_set_aside;  // Agents.
    bool has_set_aside = false;
    bool is_stopped = false;
    std::string saved_at_stop;
    std::map<std::string, std::set<int>> failed_loaders;  // Ranks, by path.
  };

  struct Call;
  struct Handler;

  static const Handler* handler_of(std::string_view name);
  void on_party_call(const Call& call);
  void on_saved(const Call& call);
  void on_set_aside(const Fields& fields);
  void on_loaded(int rank, const Fields& fields);
  void on_load_failed(const HookCaller& caller, int rank, const Fields& fields);
  // By this job, also before a requeue.
  std::optional<SavedPath> find_save(const std::string& path) const;

  RecoveryOutbox outbox_;
  SharedSaves saves_;
  StopAgreement stop_{outbox_};
  Trainings trainings_;

  AttemptFacts attempt_;
  std::map<std::string, std::set<int>> saved_;  // The ranks that have saved each path.
  std::set<int> savers_;
  std::vector<SavedPath> earlier_saves_;
  std::vector<SavedPath> latest_saves_;  // The newest last.
  bool have_saves_changed_ = false;
  std::string newest_checkpoint_;
  bool has_resumed_ = false;
  bool has_fallen_back_ = false;                                                // Since the last progress.
  std::optional<std::pair<Raised, std::optional<std::int64_t>>> last_failure_;  // Likewise; with its step.
};

}  // namespace dlrun
