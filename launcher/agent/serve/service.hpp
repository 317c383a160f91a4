#pragma once

#include <functional>
#include <memory>
#include <string>

#include "os/spawn.hpp"
#include "protocol/messages.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

class Workers;

// What a service knows of its node and its attempt. All of it outlives the service.
struct Venue {
  const JobSpec& job;
  const World& world;
  const NodePlan& node;
  const Hardware& hardware;
  const Environment& environment;  // What every worker's starts from.
  Workers& workers;
  std::string scratch;  // The node's private folder, removed after the attempt.
  std::function<void(Report)> report;
  std::function<void()> on_ready;  // Call when is_ready() has turned true.

  // To the same service on the node with that node rank, which may be this one, or on kEveryNode.
  void peer_message(Topic topic, int to, Fields fields) const {
    report(PeerMessage{world.attempt, topic, node.node_rank, to, std::move(fields)});
  }
};

// Something that an agent serves to the workers' libraries. It is made anew for each attempt, before the node's workers
// start, and lasts until every rank of the job has gone.
class Service {
 public:
  virtual ~Service() = default;

  // The node's workers start once every service is ready.
  virtual bool is_ready() const { return true; }

  // Adds what only the running service knows to a worker's command.
  virtual void equip(int /*local_rank*/, Command& /*command*/) {}

  // It gets those of every topic, in the order in which each node sent them, and those that came before it existed.
  virtual void on_peer_message(const PeerMessage& /*peer_message*/) {}

  // Comes before the launcher hears of the exit.
  virtual void on_exit(int /*local_rank*/, int /*wait_status*/) {}
};

}  // namespace dlrun
