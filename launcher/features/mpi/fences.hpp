#pragma once

// An all-gather among nodes. Each sends its share to the first node, which sends all the shares back:
//
//   "arrive", protocol, key, nodes, share  ->  first node  ->  "piece" ... "release", protocol, key, shares

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "workers/feature.hpp"

namespace dlrun {

class Fences {
 public:
  // Gets whole shares, joined, in one call or several.
  using Receiver = std::function<void(const std::string& key, const std::string& shares, bool is_last)>;

  Fences(const NodeContext& context, std::string protocol, Receiver receiver);

  // `nodes` is "0,2,3", or empty for all. A node is in at most one fence with that key at a time.
  void arrive(std::string key, std::string nodes, std::string share);

  void on_peer_message(const PeerMessage& message);

 private:
  void gather(const std::string& key, std::string_view nodes, const std::string& share);

  const NodeContext& context_;
  std::string protocol_;
  Receiver receiver_;
  std::map<std::string, std::vector<std::string>> shares_;
};

}  // namespace dlrun
