#include "variables/ranks.hpp"

namespace dlrun {

void add_torchrun_variables(const Seat& seat, Environment& variables) {
  const World& world = seat.world;
  variables["RANK"] = variables["ROLE_RANK"] = std::to_string(seat.rank());
  variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = std::to_string(world.size);
  variables["LOCAL_RANK"] = std::to_string(seat.job.binding.virtual_local_rank ? 0 : seat.local_rank);
  variables["LOCAL_WORLD_SIZE"] = std::to_string(seat.node.workers);
  variables["GROUP_RANK"] = variables["NODE_RANK"] = std::to_string(seat.node.node_rank);
  variables["GROUP_WORLD_SIZE"] = std::to_string(world.hosts.size());
  variables["ROLE_NAME"] = "default";
  if (!world.master_address.empty()) variables["MASTER_ADDR"] = world.master_address;
  if (world.ports.master != 0) variables["MASTER_PORT"] = std::to_string(world.ports.master);

  // Lightning takes the run id as the sign that it need not start workers itself.
  variables["TORCHELASTIC_RUN_ID"] = seat.job.id;
  variables["TORCHELASTIC_RESTART_COUNT"] = std::to_string(world.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = "0";
  variables["TORCHELASTIC_SIGNALS_TO_HANDLE"] = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  // Rank 0 hosts the store. An inherited True would leave every rank waiting for a store that nobody serves.
  variables["TORCHELASTIC_USE_AGENT_STORE"] = "False";
  variables["TORCHELASTIC_ERROR_FILE"] =
      seat.job.streams.log_directory.empty() ? "" : log_path(seat.job, seat.rank(), "error.json");
}

}  // namespace dlrun
