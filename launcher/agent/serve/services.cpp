#include "agent/serve/services.hpp"

#include "base/format.hpp"

namespace dlrun {

Result<HeldPorts> hold_ports(const JobSpec& job, const std::string& host) {
  const FrameworkOptions& options = job.frameworks;
  HeldPorts ports{.jax = reserve_port()};
  if (options.horovod_gloo) ports.horovod = listen_on_free_port(Reach::kEverywhere);
  if (!options.master_port) {
    ports.master = options.hosts_store ? listen_on_free_port(Reach::kEverywhere) : reserve_port();
  } else if (!options.hosts_store) {
    ports.master.port = *options.master_port;
  } else {
    auto listener = listen_on_port(*options.master_port);
    if (!listener) {
      return Error{format("cannot listen on port {} of {}: {}", *options.master_port, host, listener.error().message),
                   "leave the master port out, and dlrun reserves a free one"};
    }
    ports.master = {std::move(*listener), *options.master_port};
  }
  return ports;
}

std::vector<std::unique_ptr<Service>> start_services(const Venue& venue, HeldPorts& ports) {
  std::vector<std::unique_ptr<Service>> services;
  if (venue.job.frameworks.hosts_store) services.push_back(start_store(venue, std::move(ports.master.socket)));
  services.push_back(start_mpi(venue));
  services.push_back(start_horovod_rendezvous(venue, std::move(ports.horovod.socket)));
  services.push_back(start_tf_config(venue));
  services.push_back(start_slurm_commands(venue));
  std::erase(services, nullptr);
  return services;
}

}  // namespace dlrun
