#pragma once

#include <memory>
#include <vector>

#include "agent/serve/service.hpp"
#include "os/sockets.hpp"

namespace dlrun {

// The first node holds these from before any worker of the attempt starts anywhere.
struct HeldPorts {
  BoundSocket master;  // Listening if dlrun hosts the store.
  BoundSocket jax;
  BoundSocket horovod;  // Listening; only with --horovod-gloo.

  Ports numbers() const { return {master.port, jax.port, horovod.port}; }
};

Result<HeldPorts> hold_ports(const JobSpec& job, const std::string& host);

// Takes the listening sockets out of `ports`, which is empty on all nodes but the first.
std::vector<std::unique_ptr<Service>> start_services(const Venue& venue, HeldPorts& ports);

// Each gives null where the job has no use for it.
std::unique_ptr<Service> start_store(const Venue& venue, Descriptor listener);
std::unique_ptr<Service> start_mpi(const Venue& venue);
std::unique_ptr<Service> start_horovod_rendezvous(const Venue& venue, Descriptor listener);
std::unique_ptr<Service> start_tf_config(const Venue& venue);
std::unique_ptr<Service> start_slurm_commands(const Venue& venue);

}  // namespace dlrun
