#include "head/callbacks.hpp"

#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kCallLimit = 2 * kSecond;
constexpr Milliseconds kPause = 500;

}  // namespace

void CallBacks::begin(int agent, Member member) {
  calls_.erase(agent);
  Calling calling{std::move(member), monotonic_now() + patience_, Timer([this, agent] { call(agent); })};
  calls_.emplace(agent, std::move(calling)).first->second.pause.start(0);
}

void CallBacks::call(int agent) {
  Calling& calling = calls_.at(agent);
  const auto on_done = [this, agent, &calling](const std::vector<Route>&, std::shared_ptr<Link> link) {
    const bool answered = link && link->is_open();
    if (!answered && monotonic_now() < calling.until) return calling.pause.start(kPause);
    Member member = std::move(calls_.extract(agent).mapped().member);
    if (answered) on_answer_(agent, std::move(member), std::move(link));
  };
  calling.dial = std::make_unique<Dial>(calling.member.contact, secret_, kCallLimit, 0, on_done);
}

}  // namespace dlrun
