#pragma once

#include <functional>
#include <map>
#include <memory>

#include "net/link.hpp"

namespace dlrun {

// Answers calls from the job's other agents. A probe ends with the handshake; a parent goes on to send a message.
// Strangers get a few bytes of memory each, and the oldest caller is dropped when there are too many.
class Listener {
 public:
  using Handler = std::function<void(std::shared_ptr<Link>, LinkEnvelope first_message)>;

  Listener(Descriptor socket, const Secret& secret, std::uint64_t own_id, Handler on_caller);

  // For those who call from now on.
  void change_secret(const Secret& secret) { secret_ = secret; }

 private:
  void accept_callers();

  Secret secret_;
  std::uint64_t own_id_;
  Handler on_caller_;
  Watch socket_;
  std::map<std::uint64_t, std::shared_ptr<Link>> callers_;  // By order of arrival.
  std::uint64_t arrivals_ = 0;
};

}  // namespace dlrun
