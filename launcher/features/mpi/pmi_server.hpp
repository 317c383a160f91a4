#pragma once

// PMI-1, for MPICH and its relatives. Ranks call a port (PMI_PORT) and inherit no descriptor (PMI_FD), which a wrapper
// might close or reuse, and which would serve only one program.

#include <list>
#include <optional>

#include "features/mpi/fences.hpp"
#include "features/mpi/init_tracker.hpp"
#include "os/buffered_socket.hpp"
#include "os/sockets.hpp"
#include "services/pmi.hpp"

namespace dlrun {

class PmiServer {
 public:
  PmiServer(const NodeContext& context, InitTracker& init_tracker);

  void equip(int local_rank, Environment& variables) const;
  void on_peer_message(const PeerMessage& message) { fences_.on_peer_message(message); }

  // Reads the rank's last words. After the node's last rank, it removes what MPICH has left.
  void on_exit();

 private:
  struct Client {
    std::optional<BufferedSocket> socket;
    std::optional<int> local_rank;
    bool at_barrier = false;
  };
  using Position = std::list<Client>::iterator;

  void accept_clients();
  void read(Position client);
  // These return whether the connection goes on.
  bool greet(Client& client, const PmiLine& request);
  bool serve(Client& client, const PmiLine& request);
  void release(const std::string& news, bool is_last);

  const NodeContext& context_;
  InitTracker& init_tracker_;
  KeySpace keys_;
  Fences fences_;
  int port_ = 0;
  Watch listener_;
  std::list<Client> clients_;
  int arrivals_ = 0;
  int exits_ = 0;
  bool was_used_ = false;
};

}  // namespace dlrun
