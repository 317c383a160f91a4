#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "agent/preparation.hpp"
#include "agent/rank_input.hpp"
#include "agent/worker_output.hpp"
#include "agent/workers.hpp"
#include "os/sockets.hpp"

namespace dlrun {

// This node's share of the job. It does what the launcher says, and reports what happens.
class Node {
 public:
  struct Handlers {
    std::function<void(Message)> report;
    std::function<bool()> has_room;
    std::function<void()> on_progress;  // is_finished() may have changed.
  };

  Node(Member self, bool holds_master_port, Milliseconds grace, Handlers handlers);

  void obey(Message order);
  void note_signalled() { workers_.note_signalled(); }
  void reap() { workers_.reap(); }
  void resume_output() { output_.resume(); }

  // Told to stop, with no process left and all output handed on.
  bool is_finished() const { return processes_gone_ && output_.is_drained(); }

 private:
  struct Logs {
    Descriptor out;
    Descriptor err;
  };

  void prepare();
  void start(const NodePlan& plan);
  static Result<std::vector<Logs>> open_logs(const JobSpec& job, const NodePlan& plan);
  void start_workers(const NodePlan& plan, std::vector<Logs>& logs);
  void start_worker(const NodePlan& plan, int local_rank, Logs logs, const Descriptor& null);
  void on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure);
  void on_processes_gone(const std::vector<std::string>& stuck);

  Member self_;
  Handlers handlers_;
  BoundSocket master_port_;
  JobSpec job_;
  World world_;
  Command command_;
  Workers workers_;
  WorkerOutput output_;
  std::optional<RankInput> input_;
  bool stopping_ = false;
  bool processes_gone_ = false;
};

}  // namespace dlrun
