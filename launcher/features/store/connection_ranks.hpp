#pragma once

// Finds the rank behind each connection to the store. Only a connection's own node can, so the first node asks:
//
//   "identify", serial, Endpoints...  ->  "identified", serial, ranks...     -1 for none

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "admission/owners.hpp"
#include "features/store/server.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"

namespace dlrun::store {

// Who is at PyTorch's store at one moment. A rank may have several connections, and so be blocked more than once.
struct ConnectionRanks {
  struct Blocked {
    int rank = 0;
    std::string key;  // The first that it lacks, as the script or PyTorch named it. Any bytes: quote it.
  };

  std::vector<int> connected;    // Global ranks, ascending. A rank's child counts as the rank.
  std::vector<Blocked> blocked;  // By rank.
};

// Nothing is spent until begin() is called. Then each node with a client looks through its ranks' descriptors.
class ConnectionRankFinder {
 public:
  explicit ConnectionRankFinder(const NodeContext& context);

  // `server` is null while the store has had no caller. `on_done` comes from the loop within `limit`, unless another
  // search has begun by then.
  void begin(const Server* server, Milliseconds limit, std::function<void(ConnectionRanks)> on_done);
  void on_peer_message(const PeerMessage& message);

 private:
  void identify(const PeerMessage& question);
  void count(const PeerMessage& answer);
  void finish();

  const NodeContext& context_;
  BackgroundTasks background_;
  Timer limit_;
  int serial_ = 0;
  std::map<int, std::vector<Server::Visitor>> unanswered_;  // By node rank.
  ConnectionRanks found_;
  std::function<void(ConnectionRanks)> on_done_;
};

}  // namespace dlrun::store
