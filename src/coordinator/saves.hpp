#pragma once

// The votes on checkpoints. A rank's n-th call for a step joins the n-th save of that step, so a save may be repeated,
// and several may be open at once. A failed save is remembered until every rank has been told.

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "coordinator/checkpoint_manager.hpp"
#include "coordinator/context.hpp"

namespace dlrun {

class Saves {
 public:
  Saves(CoordinatorContext& context, CheckpointManager& checkpoints) : context_(context), checkpoints_(checkpoints) {}

  void begin(const Caller& caller, std::int64_t step, Timeout timeout);

  bool holds(const Caller& caller) const { return save_of_.contains(caller); }
  void vote(const Caller& caller, Timeout timeout, const std::vector<Metric>& metrics);
  void abort(const Caller& caller, const std::string& reason);
  void hang_up(const Caller& caller);
  void on_rank_exit(int rank);
  void list_waits(std::vector<Wait>& waits) const;

 private:
  enum class Stage { kCreating, kWriting, kCommitting, kOver };

  struct Save {
    Committed checkpoint;
    Stage stage = Stage::kCreating;
    std::optional<Refusal> failure;
    bool timed_out = false;
    std::set<int> joined;
    Milliseconds last_joined = 0;
    std::set<int> voted;
    std::set<Caller> writers;  // They have the directory, and have neither voted nor aborted.
    Waiters waiters;           // For the directory, or after their vote.
    std::map<std::string, std::pair<int, double>> metrics;  // With the precedence of the rank that gave each.

    std::int64_t step() const { return checkpoint.summary.step; }
  };
  using Shared = std::shared_ptr<Save>;

  Task<> create(Shared save);
  Task<> commit(Shared save);
  void hand_out_directory(Save& save, const std::vector<Caller>& callers);
  void wait(const Shared& save, const Caller& caller, Timeout timeout);
  void time_out(const Caller& caller, Milliseconds timeout);
  void leave(const Caller& caller, const char* code, const std::string& what);
  void detect_disagreement(const Shared& save, int rank);
  void fail(const Shared& save, Refusal refusal);
  void end_failed(const Shared& save);
  std::vector<Caller> take_waiters(Save& save);

  CoordinatorContext& context_;
  CheckpointManager& checkpoints_;
  std::list<Shared> open_;  // Those that some rank has yet to join or vote on.
  std::map<Caller, Shared> save_of_;
};

}  // namespace dlrun
