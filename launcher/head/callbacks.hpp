#pragma once

#include <functional>
#include <map>
#include <memory>

#include "net/dial.hpp"

namespace dlrun {

// Keeps calling agents that were lost. One that was only cut off, or whose parent in the tree has died, has killed its
// workers and waits for this call.
class CallBacks {
 public:
  using Handler = std::function<void(int agent, Member, std::shared_ptr<Link>)>;

  CallBacks(const Secret& secret, Milliseconds patience, Handler on_answer)
      : secret_(secret), patience_(patience), on_answer_(std::move(on_answer)) {}

  void begin(int agent, Member member);
  void cancel_all() { calls_.clear(); }

 private:
  struct Calling {
    Member member;
    Milliseconds until = 0;
    Timer pause;
    std::unique_ptr<Dial> dial;
  };

  void call(int agent);

  Secret secret_;
  Milliseconds patience_;
  Handler on_answer_;
  std::map<int, Calling> calls_;
};

}  // namespace dlrun
