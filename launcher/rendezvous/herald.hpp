#pragma once

#include "rendezvous/client.hpp"

namespace dlrun {

// A leader that has taken over keeps calling the job's endpoint, where new nodes still look for it. Whichever dlrun of
// the job listens there, the former leader or its replacement, then steps down and refers them to this one.
class Herald {
 public:
  // `port` is that of this leader's RendezvousServer.
  Herald(RendezvousOptions rendezvous, int port);

 private:
  void call();

  RendezvousOptions rendezvous_;
  std::optional<RendezvousClient> client_;
  Timer next_call_{[this] { call(); }};
};

// Absent unless the request is a Herald's.
std::optional<Member> leader_announced_by(const JoinRequest& request);

}  // namespace dlrun
