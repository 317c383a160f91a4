// A head's calls to agents that it has not started itself, or has lost.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "controller/actions.hpp"
#include "net/dial.hpp"

namespace dlrun {

// Keeps calling agents that were lost. One that was only cut off, or whose parent in the tree has died, has killed its
// workers and waits for this call.
class CallBacks {
 public:
  using Handler = std::function<void(int agent, Member, std::shared_ptr<Link>)>;

  CallBacks(const Secret& secret, Milliseconds timeout, Handler on_answer)
      : secret_(secret), timeout_(timeout), on_answer_(std::move(on_answer)) {}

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
  Milliseconds timeout_;
  Handler on_answer_;
  std::map<int, Calling> calls_;
  std::map<int, Milliseconds> last_answers_;
};

// Calls all of these agents at once. A head that moves adopts either all or none.
class RollCall {
 public:
  using Handler = std::function<void(Result<std::vector<std::shared_ptr<Link>>>)>;

  RollCall(const std::vector<CallBack>& agents, const Secret& secret, Handler on_done);

 private:
  Handler on_done_;
  std::vector<std::unique_ptr<Dial>> dials_;
  std::vector<std::shared_ptr<Link>> links_;
  std::size_t unanswered_;
};

}  // namespace dlrun
