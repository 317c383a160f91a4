#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/entry.hpp"
#include "base/result.hpp"
#include "controller/actions.hpp"
#include "os/spawn.hpp"
#include "plan/tree.hpp"

namespace dlrun {

enum class Via { kLocal, kSsh, kSrun, kJoin };

std::string name_of(Via via);

struct TransportOptions {
  Via via = Via::kLocal;
  bool allocate = false;  // srun must ask Slurm for the nodes.
  std::vector<std::string> ssh_command = {"ssh"};
  std::vector<std::string> slurm_arguments;
  std::optional<std::string> remote_dlrun;
  int fan_out = kDefaultFanOut;
};

// A child of the launcher that brings agents to life: a fork of dlrun, an ssh client, or srun. The agents announce
// themselves on its stdout and read the launcher's public key from its stdin.
struct Bootstrap {
  Via via = Via::kLocal;
  std::vector<int> agents;
  AgentMode mode;
  Command command;           // Unless it is a fork. An ssh client gets this process's variables.
  bool queues = false;       // It may wait in Slurm's queue.
  std::string login_check;   // For ssh: a command with which the user can try the same login.
  bool shares_gate = false;  // Other bootstraps' logins pass through the same sshd.
  // For an ssh relay on the host of `agents`: which other bootstraps it is to stand in for.
  std::optional<LogIn> errand;
};

// How each host is reached: `via`, except that dlrun never uses ssh to reach its own machine.
std::vector<Via> choose_ways(const std::vector<Host>& hosts, Via via);
bool is_one_machine(const std::vector<Via>& ways);

// Contacts no host.
Result<std::vector<Bootstrap>> plan_bootstraps(const JobSettings& settings, const std::vector<Via>& ways,
                                               const TransportOptions& options, const std::string& job_name,
                                               const Environment& environment);

}  // namespace dlrun
