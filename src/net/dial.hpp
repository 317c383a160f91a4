#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "net/link.hpp"
#include "tree/branches.hpp"

namespace dlrun {

// Calls all of an agent's addresses at once.
class Dial {
 public:
  // One route for each address, and the first link that opened, if any. The handler may destroy the Dial.
  using Handler = std::function<void(std::vector<Route>, std::shared_ptr<Link>)>;

  // Ends when every address has answered or failed, `settle` after the first answer, or after `limit`.
  Dial(Contact target, const Secret& secret, Milliseconds limit, Milliseconds settle, Handler on_done);

 private:
  struct Attempt {
    std::shared_ptr<Link> link;
    int retries_left = 2;  // A crowded listener drops its oldest callers.
  };

  void call(std::size_t index);
  void on_open(std::size_t index);
  void on_broken(std::size_t index, const std::string& reason);
  void settle_one();

  Contact target_;
  Secret secret_;
  Milliseconds settle_;
  Handler on_done_;
  std::vector<Attempt> attempts_;
  std::vector<Route> routes_;
  std::size_t unsettled_;
  std::shared_ptr<Link> first_;
  Timer end_;
};

// For Branches.
std::shared_ptr<void> dial_member(const Member& member, Milliseconds limit, Branches::OnDialled on_done);

}  // namespace dlrun
