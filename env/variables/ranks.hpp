#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "base/environment.hpp"
#include "plan/plan.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// How OMPI_MCA_orte_hnp_uri begins when dlrun has set it. No real mpirun has job 0.
inline constexpr std::string_view kOwnMpirunName = "0.0;";

struct Hardware {
  Machine machine;
  NodeBinding binding;
};

// One worker, and all that its variables are derived from.
struct RankContext {
  const JobSpec& job;
  const World& world;
  const NodePlan& node;
  const Hardware& hardware;  // Empty in a dry run, for a node that would have to be asked.
  int local_rank;
  std::string socket;  // These two are empty in a dry run.
  std::string scratch;

  int rank() const { return node.first_rank + local_rank; }
  // Frameworks check their names for it against each other, so --virtual-local-rank changes them together.
  int shown_local_rank() const { return job.binding.virtual_local_rank ? 0 : local_rank; }
  // The GPU's ordinal among those that the worker sees.
  std::optional<int> device() const {
    const auto position = node.device_of(local_rank);
    return position && hardware.binding.one_gpu ? 0 : position;
  }
  RankBinding binding() const {
    return hardware.binding.ranks.empty() ? RankBinding() : hardware.binding.ranks[local_rank];
  }
};

// What dlrun adds to `base`, the node's environment, for one worker. What is not known yet, as in a dry run, is left
// out.
Environment rank_variables(const RankContext& context, const Environment& base);

// Those among them that give way to a value in `base`.
std::vector<std::string> default_names(const RankContext& context);

// `base` with those variables, without those that they replace, and with the record of variables/nesting.hpp.
Environment worker_environment(const RankContext& context, Environment base);

// The variables that say who a worker is and where the others are; and those of Slurm's that dlrun rewrites.
const std::vector<std::string>& identity_names();
const std::vector<std::string>& slurm_task_names();

// Whether dlrun must set this variable itself, so that -x and --env-file may not.
bool is_reserved_variable(std::string_view name);

// The files of --log-dir: "out", "err", "error.json".
std::string log_path(const JobSpec& job, int rank, std::string_view suffix);

std::string rank_directory(const JobSpec& job, int rank);

// ADDRESS:PORT, with an IPv6 address in brackets.
std::string endpoint(const std::string& address, int port);

// The tables behind rank_variables, one for each reader.
void add_device_variables(const RankContext& context, Environment& variables);
void add_device_defaults(const RankContext& context, Environment& variables);
void remove_replaced_masks(const RankContext& context, Environment& base);
void add_torchrun_variables(const RankContext& context, Environment& variables);
void add_peer_variables(const RankContext& context, Environment& variables);
void add_peer_defaults(const RankContext& context, Environment& variables);
void add_slurm_variables(const RankContext& context, Environment& variables);

}  // namespace dlrun
