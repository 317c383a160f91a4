#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "agent/clients.hpp"
#include "agent/file_operation_runner.hpp"
#include "agent/gpu_claims.hpp"
#include "agent/inspector.hpp"
#include "agent/machine_probe.hpp"
#include "agent/preload/preloader.hpp"
#include "agent/preparation.hpp"
#include "agent/python_probe.hpp"
#include "agent/rank_files.hpp"
#include "agent/rank_input.hpp"
#include "agent/serve/services.hpp"
#include "agent/user_signals.hpp"
#include "agent/worker_output.hpp"
#include "agent/workers.hpp"
#include "agent/write_guard.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

// This node's share of one attempt. It does what the launcher says, and reports what happens.
class Node {
 public:
  struct Handlers {
    std::function<void(Report)> report;
    std::function<bool()> has_room;
    std::function<void()> on_progress;  // is_finished() may have changed.
  };

  Node(int agent, Member self, const Timeouts& timeouts, ScratchSpace& scratch, Preloader& preloader,
       Handlers handlers);

  void obey(Order order);
  // Slurm has sent this signal to every process of the node.
  void note_signalled(int signal);
  void reap() { workers_.reap(); }
  void resume_output() { output_.resume(); }

  // Told to stop, with no process or scratch folder left and all output handed on.
  bool is_finished() const { return stage_ == Stage::kTidied && output_.is_drained(); }

  // Once it is ready.
  GpuClaims::Context gpu_context() const {
    return {job_.id, job_.gpus, self_.name, hardware_.machine.gpus,
            lookup(command_.environment, "SLURM_STEP_GPUS").value_or("")};
  }

  bool is_suspended() const { return workers_.is_suspended(); }
  bool is_stopping() const { return stage_ != Stage::kLive; }
  // Something of the attempt could not be ended or removed.
  bool is_stuck() const { return is_stuck_; }

  // Before the next attempt: frees its ports and descriptors.
  void retire();

  // For an agent that leaves before it has finished. It may block.
  void give_up_claim();

 private:
  enum class Stage { kLive, kStopping, kProcessesGone, kTidying, kTidied };

  void prepare(Prepare preparation);
  void pass_on(int signal);
  void free_ports();
  void ask_python(const std::optional<PythonQuery>& query, Ready ready, std::function<void(Ready)> on_done);
  void on_prepared(Command command, Ready ready, bool probe);
  void on_ready(Ready ready);
  void start(const NodePlan& plan);
  void serve(const NodePlan& plan, std::vector<Logs> logs);
  void deliver(PeerMessage peer_message);
  void start_workers_when_ready();
  void stand_by();
  RankStart describe_rank(const NodePlan& plan, int local_rank) const;
  RankStart equip_rank(int local_rank);
  void preload(std::vector<RankStart> ranks, std::function<void()> on_ready);
  void start_workers(const std::function<Child(int local_rank, Streams)>& start);
  void on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure);
  void on_processes_gone(const std::vector<std::string>& stuck);
  void tidy_when_idle();
  void on_tidied();

  int agent_;
  Member self_;
  Timeouts timeouts_;
  ScratchSpace& scratch_;
  Preloader& preloader_;
  Handlers handlers_;
  HeldPorts ports_;
  JobSpec job_;
  World world_;
  Command command_;
  std::optional<PreloadSetup> preload_setup_;
  std::optional<PythonProbe> python_probe_;
  std::optional<MachineProbe> probe_;
  Hardware hardware_;
  Workers workers_;
  UserSignals user_signals_{workers_, [this](int signal) { handlers_.report(Unheard{signal}); }};
  WorkerOutput output_;
  std::optional<RankInput> input_;
  std::optional<FileOperationRunner> file_operations_;
  std::optional<Clients> clients_;
  NodePlan plan_;
  std::vector<Logs> logs_;  // Until the workers start.
  std::optional<Venue> venue_;
  std::vector<std::unique_ptr<Service>> services_;
  std::vector<PeerMessage> early_peer_messages_;
  std::optional<Inspector> inspector_;
  std::optional<WriteGuard> write_guard_;
  std::int64_t memory_kills_ = 0;  // Before the workers started.
  std::map<int, Milliseconds> signalled_by_slurm_;
  bool is_stuck_ = false;
  bool is_ready_ = false;
  bool stands_by_ = false;
  bool has_begun_start_ = false;
  Stage stage_ = Stage::kLive;
  bool making_files_ = false;
  Timer tidy_limit_;
  Timer sweep_;
};

}  // namespace dlrun
