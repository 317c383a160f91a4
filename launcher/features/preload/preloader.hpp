#pragma once

#include <memory>

#include "features/preload/fork_server.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// --preload on one node, for all attempts. It keeps a fork server that suits the ranks, leaves out the modules that
// cannot be preloaded, and says so.
class Preloader {
 public:
  struct Request {
    PreloadSetup setup;
    ImportRecord modules;  // Those that the user has named have no text.
    std::vector<RankStart> ranks;
    Milliseconds limit = 0;
    bool keeps_server = false;  // The job may restart.
    Hold hold;  // Dropped when start() may be called for each rank. Null on a spare, whose ranks are a guess.
  };

  explicit Preloader(const AgentContext& agent);

  void take(Request request);
  // The server stays, and goes on importing.
  void cancel();

  // A fork, or else a plain start.
  Child start(int index, Streams streams);

  // 0 without one. It outlives the attempt, so it is none of the ranks' leftovers.
  pid_t server() const { return server_ ? server_->pid() : 0; }
  // The first module of a record that could not be preloaded; empty if none.
  const std::string& first_unfit() const { return first_unfit_; }
  // For each child that is not a rank.
  void on_exit(pid_t pid, int wait_status);

 private:
  void accept_callers();
  void on_time_out();
  void advance();
  void start_server();
  void leave_out(const Unfitness& unfitness);
  void give_up(const std::string& reason);

  std::function<void(Report)> report_;
  std::string address_;
  Watch listener_;
  Request request_;
  std::set<std::string> personal_traits_;
  std::string first_unfit_;
  ImportRecord modules_;  // Those that have not been left out.
  std::unique_ptr<ForkServer> server_;
  std::vector<ForkedWorker> forks_;
  bool python_obeys_ = false;
  bool has_asked_ = false;
  Timer soon_;
  Timer limit_;
};

}  // namespace dlrun
