// What programs that were written for mpirun, deepspeed or horovodrun read.

#include <algorithm>

#include "base/format.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

void add_open_mpi_variables(const Seat& seat, Environment& variables) {
  variables["OMPI_COMM_WORLD_RANK"] = std::to_string(seat.rank());
  variables["OMPI_COMM_WORLD_SIZE"] = std::to_string(seat.world.size);
  variables["OMPI_COMM_WORLD_LOCAL_RANK"] = std::to_string(seat.shown_local_rank());
  variables["OMPI_COMM_WORLD_LOCAL_SIZE"] = std::to_string(seat.node.workers);
}

void add_jax_variables(const Seat& seat, Environment& variables) {
  const World& world = seat.world;
  if (world.master_address.empty() || world.ports.jax == 0) return;
  const std::string coordinator = endpoint(world.master_address, world.ports.jax);
  variables["JAX_COORDINATOR_ADDRESS"] = coordinator;
  // JAX has no variable for a rank. It takes Open MPI's where this one exists; nothing calls the address.
  const bool ipv6 = coordinator.starts_with('[');
  variables["OMPI_MCA_orte_hnp_uri"] = format("{}{}://{}", kOwnMpirunName, ipv6 ? "tcp6" : "tcp", coordinator);
}

void add_deepspeed_variables(const Seat& seat, Environment& variables) {
  variables["LOCAL_SIZE"] = std::to_string(seat.node.workers);
  variables["CROSS_RANK"] = std::to_string(seat.node.node_rank);
  variables["CROSS_SIZE"] = std::to_string(seat.world.hosts.size());
}

void add_horovod_variables(const Seat& seat, Environment& variables) {
  const World& world = seat.world;
  variables["HOROVOD_RANK"] = std::to_string(seat.rank());
  variables["HOROVOD_SIZE"] = std::to_string(world.size);
  variables["HOROVOD_LOCAL_RANK"] = std::to_string(seat.local_rank);
  variables["HOROVOD_LOCAL_SIZE"] = std::to_string(seat.node.workers);
  if (!seat.node.host.empty()) variables["HOROVOD_HOSTNAME"] = seat.node.host;
  // Unlike DeepSpeed's, these count only the nodes that have a worker of this local rank.
  const auto has_peer = [&](int workers) { return workers > seat.local_rank; };
  const auto nodes = world.workers.begin();
  variables["HOROVOD_CROSS_RANK"] = std::to_string(std::count_if(nodes, nodes + seat.node.node_rank, has_peer));
  variables["HOROVOD_CROSS_SIZE"] = std::to_string(std::count_if(nodes, world.workers.end(), has_peer));

  if (!seat.job.frameworks.horovod_gloo || world.master_address.empty() || world.ports.horovod == 0) return;
  variables["HOROVOD_GLOO_RENDEZVOUS_ADDR"] = world.master_address;
  variables["HOROVOD_GLOO_RENDEZVOUS_PORT"] = std::to_string(world.ports.horovod);
}

}  // namespace

std::string endpoint(const std::string& address, int port) {
  return address.find(':') == std::string::npos ? format("{}:{}", address, port) : format("[{}]:{}", address, port);
}

void add_peer_variables(const Seat& seat, Environment& variables) {
  add_open_mpi_variables(seat, variables);
  add_jax_variables(seat, variables);
  add_deepspeed_variables(seat, variables);
  add_horovod_variables(seat, variables);
}

void add_peer_defaults(const Seat& seat, Environment& variables) {
  const NodePlan& node = seat.node;
  // Only on request: a Horovod that was built without Gloo crashes on these.
  if (seat.job.frameworks.horovod_gloo) {
    variables["HOROVOD_CONTROLLER"] = variables["HOROVOD_CPU_OPERATIONS"] = "gloo";
    if (!node.interface.empty()) variables["HOROVOD_GLOO_IFACE"] = node.interface;
  }
  // Without a GPU, Accelerate makes each worker a world of its own unless it is told that this is meant.
  if (seat.job.simulated && seat.hardware.machine.gpus.empty()) variables["ACCELERATE_USE_CPU"] = "true";
  // JAX would take the local rank for the GPU's ordinal.
  if (const auto device = seat.device(); device && *device != seat.shown_local_rank())
    variables["JAX_LOCAL_DEVICE_IDS"] = std::to_string(*device);
}

}  // namespace dlrun
