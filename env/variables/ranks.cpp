#include "variables/ranks.hpp"

#include "base/format.hpp"

namespace dlrun {
namespace {

void add_own_variables(const Seat& seat, Environment& variables) {
  variables["DLRUN_JOB_ID"] = seat.job.id;
  if (!seat.node.host.empty()) variables["DLRUN_HOST"] = seat.node.host;
  variables["DLRUN_ATTEMPT"] = std::to_string(seat.world.attempt);
  variables["DLRUN_WRITER_RANK"] = std::to_string(seat.job.output.writer_rank);
  variables["DLRUN_IS_WRITER"] = seat.rank() == seat.job.output.writer_rank ? "1" : "0";
  variables["DLRUN_IS_NODE_LEADER"] = seat.local_rank == 0 ? "1" : "0";
  add_device_variables(seat, variables);
}

void add_output_variables(const Seat& seat, Environment& variables) {
  const OutputOptions& output = seat.job.output;
  if (!seat.socket.empty()) variables["DLRUN_SOCKET"] = seat.socket;
  if (!seat.scratch.empty()) variables["DLRUN_SCRATCH"] = seat.scratch;
  if (output.directory.empty()) return;
  variables["DLRUN_OUTPUT_DIR"] = output.directory;
  variables["DLRUN_RANK_DIR"] = rank_directory(seat.job, seat.rank());
  if (output.per_node) variables["DLRUN_OUTPUT_PER_NODE"] = "1";
  if (!seat.world.resume_from.empty()) variables["DLRUN_RESUME_FROM"] = seat.world.resume_from;
}

// These give way to the user's own values.
Environment defaults(const Seat& seat) {
  const NodePlan& node = seat.node;
  Environment variables{{"PYTHONUNBUFFERED", "1"}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}};
  if (node.workers > 1 || (seat.job.simulated && seat.world.size > 1)) variables["OMP_NUM_THREADS"] = "1";
  if (!node.interface.empty()) {
    variables["GLOO_SOCKET_IFNAME"] = node.interface;
    // NCCL reads a plain name as a prefix.
    variables["NCCL_SOCKET_IFNAME"] = (node.interface_is_prefix ? "=" : "") + node.interface;
  }
  add_device_defaults(seat, variables);
  add_peer_defaults(seat, variables);
  return variables;
}

}  // namespace

Environment rank_variables(const Seat& seat, const Environment& base) {
  Environment variables = defaults(seat);
  std::erase_if(variables, [&](const auto& variable) { return base.contains(variable.first); });
  add_own_variables(seat, variables);
  add_output_variables(seat, variables);
  add_torchrun_variables(seat, variables);
  add_peer_variables(seat, variables);
  if (base.contains("SLURM_JOB_ID")) add_slurm_variables(seat, variables);
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS"}) {
    if (const auto chosen = lookup(seat.job.overrides, name)) variables[name] = *chosen;
  }
  return variables;
}

bool is_reserved_variable(std::string_view name) {
  const JobSpec job{.output = {.directory = "/", .per_node = true}};
  const World world{.size = 1, .hosts = {"host"}, .workers = {1}, .resume_from = "/"};
  const NodePlan node{.host = "host", .workers = 1, .gpus = NodeGpus{.ids = {"0"}}};
  const Hardware hardware;
  const Seat seat{job, world, node, hardware, 0, "socket", "/"};
  Environment reserved;
  add_own_variables(seat, reserved);
  add_output_variables(seat, reserved);
  add_torchrun_variables(seat, reserved);
  add_peer_variables(seat, reserved);
  add_slurm_variables(seat, reserved);
  return reserved.contains(name);
}

std::string rank_directory(const JobSpec& job, int rank) { return format("{}/ranks/{}", job.output.directory, rank); }

std::string log_path(const JobSpec& job, int rank, std::string_view suffix) {
  return format("{}/rank{}.{}", job.streams.log_directory, rank, suffix);
}

}  // namespace dlrun
