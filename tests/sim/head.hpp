// A head for the simulator: the real Controller and Branches, with what JobDriver adds to them.
#pragma once

#include "controller/controller.hpp"
#include "network.hpp"
#include "tree/branches.hpp"

namespace dlrun::sim {

class Cluster;

class SimulatedHead {
 public:
  // `agents` are those that it starts itself.
  SimulatedHead(Cluster& cluster, int own_host, JobSettings settings, Branch agents, int fan_out);

  void begin();
  void inherit(Inheritance inheritance);
  void detach();
  void perform(Actions actions);
  // As by SIGKILL.
  void end();

  bool is_alive() const { return is_alive_; }
  std::int64_t term() const { return controller.replicator().term(); }

  const int host;
  Controller controller;
  Branches branches;

 private:
  // Unless it has gone by then.
  void after(Milliseconds delay, std::function<void()> event);
  void on_report(const ReportEnvelope& report);
  void call_back(const CallBack& call, Milliseconds until);
  void attach(const CallBack& call, std::shared_ptr<AbstractLink> link);
  void make_witness_folder();

  Cluster& cluster_;
  Clock& clock_;
  const Timeouts timeouts_;
  Alarm alarm_;
  std::map<int, std::shared_ptr<void>> calls_;
  std::map<int, Milliseconds> last_calls_;
  std::map<int, std::shared_ptr<AbstractLink>> answered_;  // Of a head that has moved.
  std::vector<ReportEnvelope> recorded_;
  bool keeps_attempt_ = false;
  bool is_alive_ = true;
};

}  // namespace dlrun::sim
