#pragma once

#include <string>
#include <vector>

#include "plan/network.hpp"

namespace dlrun {

// The addresses of the interfaces that are up, best for training first: InfiniBand, other hardware by speed, virtual
// interfaces, loopback. IPv4 comes before IPv6, and link-local IPv6 is left out.
std::vector<Interface> list_interfaces();

// The same in no order, which spares asking each driver for its speed.
std::vector<Interface> list_unranked_interfaces();

// Every address in the kernel's order, as libraries see them: also link-local ones, and those of interfaces that are
// down.
std::vector<Interface> list_all_addresses();

// Empty if the address has none. It blocks.
std::string name_of_address(const std::string& address);

// A name's numeric addresses; none if it does not resolve. It blocks.
std::vector<std::string> resolve_host(const std::string& name);

// Tells which host names mean this machine.
class OwnNames {
 public:
  OwnNames();

  // Asks the resolver only about a name that begins like this machine's own, such as "gpu7-ib" on gpu7.
  bool includes(const std::string& name) const;

 private:
  bool is_own_address(const std::string& address) const;

  std::string short_name_;
  std::vector<std::string> names_;
  std::vector<Interface> interfaces_;
};

}  // namespace dlrun
