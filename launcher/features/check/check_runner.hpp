#pragma once

#include <functional>
#include <list>
#include <string_view>

#include "os/buffered_socket.hpp"
#include "sync/node_sync.hpp"
#include "workers/feature.hpp"
#include "workers/setup.hpp"

namespace dlrun {

// The argument of the processes that run the tests. Each reads an CheckOrder from stdin, and answers on the same
// socket.
inline constexpr std::string_view kCheckChildFlag = "--examine";

// The agent's side of --check. It sets no time limits: the head does, and the agent's end kills what still runs.
class CheckRunner {
 public:
  explicit CheckRunner(AgentContext& agent);

  void run(CheckOrder order);

 private:
  struct CheckChild {
    CheckChild(const CheckOrder& order, pid_t of_process) : test(order.test), round(order.round), pid(of_process) {}

    Test test;
    int round;
    pid_t pid;
    std::optional<BufferedSocket> socket;
    bool is_done = false;
  };

  void get_snapshot();
  void set_up();
  void start_all_reduces();
  void start(const CheckOrder& order, const Environment& variables);
  void receive(CheckChild& child);

  Contact contact_;
  std::function<void(Report)> report_;
  NodeSync& sync_;
  std::shared_ptr<void> syncing_;
  NodeSetup& setup_;
  JobSpec job_;
  Environment environment_;
  std::list<CheckChild> children_;
  std::vector<CheckOrder> all_reduces_;  // They wait until the ranks of an earlier round have left the GPUs.
  std::string mark_;
};

}  // namespace dlrun
