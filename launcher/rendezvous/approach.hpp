#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "head/meeting.hpp"
#include "net/dial.hpp"

namespace dlrun {

// A guest's side of a meeting. It calls the host until that answers, since nodes start in any order, and a name may
// not even resolve before its node is up.
class Approach {
 public:
  struct Handlers {
    // The place is this machine. Returns whether this dlrun is the host, so that there is nobody to call.
    std::function<bool()> on_own_place;
    std::function<void(Verdict)> on_verdict;
    std::function<void()> on_welcome;
  };

  // What the host has said so far.
  struct Reception {
    std::shared_ptr<Link> link;
    std::optional<Welcome> welcome;
    std::vector<AnyEnvelope> messages;  // After the welcome.
  };

  Approach(const Meeting& meeting, Handlers handlers);

  Reception& reception() { return reception_; }
  // "cannot reach n1 port 29500: Connection refused".
  std::string describe() const;

 private:
  void look_up();
  void call(const std::vector<std::string>& addresses);
  void on_called(int port, const std::vector<Route>& routes, std::shared_ptr<Link> link);
  void on_message(AnyEnvelope envelope);
  void on_welcome(Welcome welcome);
  void try_again(std::string problem);

  const Meeting& meeting_;
  Handlers handlers_;
  Reception reception_;
  std::vector<std::unique_ptr<Dial>> dials_;
  std::size_t unanswered_ = 0;
  int rounds_ = 0;
  bool shows_credential_;
  std::optional<Milliseconds> refused_since_;
  std::string problem_ = "no answer";
  Timer pause_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace dlrun
