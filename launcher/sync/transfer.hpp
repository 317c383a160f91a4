// The two ends of the messages in protocol/snapshot.hpp.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <vector>

#include "os/background.hpp"
#include "protocol/snapshot.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {

using Ask = std::function<std::future<SnapshotPiece>(std::vector<Extent>)>;

// Asks for what the store lacks of a snapshot, which it then keeps for as long as the result is open. It blocks.
Result<Descriptor> fetch(const Store& store, const Blob& manifest, const Ask& ask);

// Answers requests from a store that has the snapshot, one at a time and off the event loop.
class Server {
 public:
  using Send = std::function<void(int agent, SnapshotPiece)>;

  Server(Store store, Blob manifest, Send send)
      : store_(std::move(store)), manifest_(std::move(manifest)), send_(std::move(send)) {}

  void serve(int agent, SnapshotWanted request);

 private:
  void serve_first();

  const Store store_;
  const Blob manifest_;
  const Send send_;
  std::deque<std::pair<int, SnapshotWanted>> requests_;  // The first is being read.
  BackgroundTasks background_;
};

}  // namespace dlrun::snapshot
