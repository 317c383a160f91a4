// The agent's side of --setup.
#pragma once

#include <functional>
#include <optional>

#include "os/buffered_socket.hpp"
#include "workers/feature.hpp"
#include "workers/setup_child.hpp"

namespace dlrun {

// It lasts for the whole job, so that the commands run once. The agent's end kills what they have left running.
class NodeSetup {
 public:
  // Gets the job with its `after_setup`.
  using Handler = std::function<void(Result<JobSpec>)>;

  explicit NodeSetup(AgentContext& agent) : report_(agent.report) {}

  // Calls back at once if the job has no setup, or that is over. Each call replaces the handlers of the one before.
  void apply(JobSpec job, std::string host, std::function<void(Provisioning)> on_progress, Handler on_done);
  // No handler will be called. The commands go on.
  void forget_handlers();

  // The child below which the commands and their daemons run; 0 if none is left.
  pid_t process() const { return pid_; }
  // Asks them to stop, and waits a moment. It blocks, so call it once the loop has stopped.
  void terminate() const;

 private:
  void receive();
  void tell();

  std::function<void(Report)> report_;
  JobSpec job_;
  std::string host_;
  std::function<void(Provisioning)> on_progress_;
  Handler on_done_;
  pid_t pid_ = 0;
  std::optional<BufferedSocket> socket_;
  std::optional<SetupNews> news_;  // The latest.
};

}  // namespace dlrun
