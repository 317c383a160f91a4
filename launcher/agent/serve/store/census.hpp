#pragma once

// Finds the rank behind each connection to the store. Only a connection's own node can, so the first node asks:
//
//   "identify", serial, Endpoints...  ->  "identified", serial, ranks...     -1 for none

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "agent/serve/store/owners.hpp"
#include "agent/serve/store/server.hpp"
#include "agent/serve/store/store.hpp"
#include "os/event_loop.hpp"

namespace dlrun::store {

class CensusTaker {
 public:
  explicit CensusTaker(const Venue& venue);

  // `server` is null while the store has had no caller.
  void begin(const Server* server, Milliseconds limit, std::function<void(StoreCensus)> on_done);
  void on_peer_message(const PeerMessage& peer_message);

 private:
  void identify(const PeerMessage& question);
  void count(const PeerMessage& answer);
  void finish();

  const Venue& venue_;
  std::shared_ptr<const Venue*> presence_;  // Tells a thread's result whether this object still exists.
  Timer limit_;
  int serial_ = 0;
  std::map<int, std::vector<Server::Visitor>> unanswered_;  // By node rank.
  StoreCensus census_;
  std::function<void(StoreCensus)> on_done_;
};

}  // namespace dlrun::store
