#pragma once

#include <map>
#include <set>

#include "recovery/calls.hpp"

namespace dlrun {

struct TrainingCheckpoint {
  std::string path;
  std::int64_t step = 0;
  std::string stamp;  // Tells it from whatever else has had that path.
};

// One call of the script's that trains, such as Trainer.train, through all attempts and requeues.
struct TrainingCall {
  std::string id;
  std::string identity;  // Calls that differ in this are other calls.
  std::string context;   // Tells apart those that do not, such as the folds of a loop.
  std::string began_with;
  std::vector<TrainingCheckpoint> checkpoints;  // The newest first. Some may be gone, or never have got their name.
  bool has_finished = false;
  std::string result;  // In the hook's own form, such as the metrics that the call has given.
};

struct SavedPath {
  std::string path;
  bool is_shard = false;  // Other ranks have saved too, but not this.

  bool operator==(const SavedPath&) const = default;
};

// What a run of a Slurm job leaves for those that follow a requeue.
struct ScriptHistory {
  std::vector<TrainingCall> calls;  // In the order in which they began.
  std::vector<SavedPath> saves;     // The latest, whether or not a call has made them.
};

// Knows which call has saved which checkpoint, and chooses where a call resumes.
class Trainings {
 public:
  // `earlier` are the calls of this Slurm job's earlier runs, in the order in which they began.
  Trainings(RecoveryOutbox& outbox, std::string job_id, std::vector<TrainingCall> earlier)
      : outbox_(outbox), job_id_(std::move(job_id)), calls_(std::move(earlier)) {}

  struct Request {
    Party party;
    std::string identity;
    std::string context;
    std::string given;                 // By the script.
    std::vector<std::string> earlier;  // Than that.
  };

  void begin_attempt();
  void on_train(const HookCaller& caller, const Request& request);
  void on_usable(const HookCaller& caller, const std::string& digits);
  void on_resumable(const std::string& id, TrainingCheckpoint checkpoint);
  void on_saved(const std::string& path);
  void on_result(const std::string& id, const std::string& result);
  void on_trained(const std::string& id);

  // It counts once in an attempt. True if that makes twice.
  bool note_failed_load(const std::string& path);
  // Takes back this attempt's failure.
  void excuse_failed_load(const std::string& path);
  // Whether the next attempt will load an earlier checkpoint than one that this attempt could not load.
  bool will_fall_back() const;

  // The call that has begun last in this attempt, and its newest checkpoint that is known to be whole. Either may be
  // null.
  const TrainingCall* latest_call() const { return latest_ ? &calls_[*latest_] : nullptr; }
  const TrainingCheckpoint* newest_of(const TrainingCall& call) const;

  // Those that this job has made, and whether they have changed since this was last asked.
  std::vector<TrainingCall> own_calls() const;
  bool take_change() { return std::exchange(has_changed_, false); }

  // For another head. A path comes once for each of its failures.
  const std::vector<TrainingCall>& calls() const { return calls_; }
  std::vector<std::string> failed_loads() const;
  void recall(std::vector<TrainingCall> calls, const std::vector<std::string>& failed_loads);

 private:
  // A call's members are finding out which checkpoint all of them can see.
  struct Start {
    std::optional<std::size_t> call;
    std::string given;
    std::vector<TrainingCheckpoint> offers;
    std::vector<HookCaller> members;
    std::size_t offered = 0;
    int size = 0;
    int verdicts = 0;
    std::string usable;
  };

  std::size_t find_call(const Request& request);
  std::vector<TrainingCheckpoint> offers_for(const TrainingCall& call, const Request& request) const;
  void choose(const Start& start);
  TrainingCall* call_with(const std::string& id);
  bool is_unloadable(const std::string& path) const;

  RecoveryOutbox& outbox_;
  std::string job_id_;
  std::vector<TrainingCall> calls_;
  std::set<std::size_t> own_;  // Those that this job has made.
  std::map<std::string, int> failed_loads_;
  std::set<std::string> unnamed_;  // Checkpoints that were about to get their names.
  bool has_changed_ = false;

  // Of the present attempt.
  bool has_history_ = false;
  std::set<std::size_t> taken_;
  std::optional<std::size_t> latest_;
  std::map<std::string, Start> starts_;  // By group.
  std::map<HookCaller, std::string> groups_;
  std::set<std::string> failed_now_;
  std::set<std::string> with_fallback_;
};

}  // namespace dlrun
