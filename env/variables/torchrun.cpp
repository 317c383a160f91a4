#include "base/text.hpp"
#include "variables/ranks.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

// Where -x names another port than the store's, rank 0 must listen there, or every rank would wait for ever.
bool finds_hosted_store(const Seat& seat) {
  const FrameworkOptions& options = seat.job.frameworks;
  const auto chosen = lookup(seat.job.overrides, "MASTER_PORT");
  return options.hosts_store && (!chosen || parse_natural(*chosen) == options.master_port);
}

}  // namespace

void add_torchrun_variables(const Seat& seat, Environment& variables) {
  const World& world = seat.world;
  variables["RANK"] = variables["ROLE_RANK"] = std::to_string(seat.rank());
  variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = std::to_string(world.size);
  variables["LOCAL_RANK"] = std::to_string(seat.shown_local_rank());
  variables["LOCAL_WORLD_SIZE"] = std::to_string(seat.node.workers);
  variables["GROUP_RANK"] = variables["NODE_RANK"] = std::to_string(seat.node.node_rank);
  variables["GROUP_WORLD_SIZE"] = std::to_string(world.hosts.size());
  variables["ROLE_NAME"] = seat.job.torchrun.role;
  if (!world.master_address.empty()) variables["MASTER_ADDR"] = world.master_address;
  if (!world.master_name.empty()) variables["MASTER_ADDR"] = world.master_name;
  if (world.ports.master != 0) variables["MASTER_PORT"] = std::to_string(world.ports.master);

  // Lightning takes the run id as the sign that it need not start workers itself, nor requeue the job.
  if (!seat.job.frameworks.requeues_itself)
    variables["TORCHELASTIC_RUN_ID"] = seat.job.torchrun.run_id.value_or(seat.job.id);
  variables["TORCHELASTIC_RESTART_COUNT"] = std::to_string(world.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(seat.job.recovery.max_restarts);
  variables["TORCHELASTIC_SIGNALS_TO_HANDLE"] = seat.job.torchrun.signals_to_handle;
  variables["TORCHELASTIC_USE_AGENT_STORE"] = finds_hosted_store(seat) ? "True" : "False";
  variables["TORCHELASTIC_ERROR_FILE"] = error_file_path(seat);
}

}  // namespace dlrun
