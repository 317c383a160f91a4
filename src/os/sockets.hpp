#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

struct BoundSocket {
  Descriptor socket;
  int port = 0;
};

enum class Reach { kLoopback, kEverywhere };

// Listens on a port of the kernel's choice.
BoundSocket listen_on_free_port(Reach reach);

// On every address. The error is the system's own words.
Result<Descriptor> listen_on_port(int port);

// Holds a free port without listening. While it is held the kernel gives it to nobody who asks for a free one, yet a
// server that names it and sets SO_REUSEADDR, as PyTorch's does, can bind it.
BoundSocket reserve_port();

// Empty when nobody is calling.
Descriptor accept_connection(int listener);

// A Unix socket without a file. Any user can call it, so accept with accept_own_user.
Descriptor listen_on_abstract_address(const std::string& name);

// Holds such an address without listening, as a lock that ends with the process. Empty if another holds it.
Descriptor try_abstract_address(const std::string& name);

// The same, trying for a second. Then it gives up, so that a stopped process or another user holds nobody up for long.
Descriptor lock_abstract_address(const std::string& name);

// Empty unless this user listens there. It does not wait for a listener whose queue is full.
Descriptor call_own_user(const std::string& name);

// The abstract addresses in use that begin with `prefix`, whoever's they are.
std::set<std::string> list_abstract_addresses(const std::string& prefix);

// Empty when nobody is calling, or the caller is neither this user nor root.
Descriptor accept_own_user(int listener);

// The process that called a Unix socket; 0 if it is not known.
pid_t process_at_other_end(int socket);

// Gives the process at the other end of a Unix socket a copy of each. Returns 0 or an errno value.
int send_descriptors(int socket, const std::vector<int>& descriptors);

// Those of one send_descriptors, for which it waits; none if the other end has gone.
std::vector<Descriptor> receive_descriptors(int socket);

// An abstract socket for datagrams, to be read with receive_from_own_user.
Descriptor bind_abstract_datagrams(const std::string& name);

// The size of the next datagram, or 0 if it came from a stranger or does not fit. Absent when there is none.
std::optional<std::size_t> receive_from_own_user(int socket, char* buffer, std::size_t size);

// Begins a connection to a numeric address, without waiting.
Result<Descriptor> start_connection(const std::string& address, int port);

std::string local_address(int socket);

}  // namespace dlrun
