// Keeps one user's runs on a node off each other's GPUs.
//
// A claim is a listening socket with an abstract address, which names the GPU and the run. So it ends with its process
// however that dies, needs no file, and cannot be faked by another user.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "os/event_loop.hpp"
#include "workers/feature.hpp"

namespace dlrun {

// A run's claims on this node. They last from one attempt to the next.
class GpuClaims {
 public:
  struct Context {
    std::string job_id;
    GpuOptions options;
    std::string host;
    std::vector<Gpu> gpus;  // The node's.
    std::string step_gpus;  // SLURM_STEP_GPUS.
  };

  explicit GpuClaims(const AgentContext& agent) : report_(agent.report) {}

  void reserve(Reserve order, Context context);
  void stop_waiting() { retry_.stop(); }

 private:
  struct Candidate {
    std::string id;
    std::string key;                 // The same in every run that has this GPU.
    std::vector<std::string> users;  // The ids of the other jobs that hold it.
    int claims = 0;                  // Those, and other nodes of this job.
    bool is_blocked = false;         // This run must wait for one of them.
  };

  std::vector<Candidate> survey() const;
  void try_to_claim();
  void claim(const std::vector<Candidate>& chosen);
  static std::string describe_users(const std::vector<Candidate>& candidates);

  std::function<void(Report)> report_;
  Reserve order_;
  Context context_;
  std::list<Watch> held_;
  std::string awaited_;  // What the user was last told that it waits for.
  Timer retry_{[this] { try_to_claim(); }};
};

}  // namespace dlrun
