#include "head/calls.hpp"

#include "base/format.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kCallTimeout = 2 * kSecond;
constexpr Milliseconds kPause = 500;

}  // namespace

// An agent that follows another head answers, and hangs up at once.
void CallBacks::begin(int agent, Member member) {
  const Milliseconds now = monotonic_now();
  calls_.erase(agent);
  Calling calling{std::move(member), now + timeout_, Timer([this, agent] { call(agent); })};
  calls_.emplace(agent, std::move(calling)).first->second.pause.set(last_answers_[agent] + kPause);
}

void CallBacks::call(int agent) {
  Calling& calling = calls_.at(agent);
  const auto on_done = [this, agent, &calling](const std::vector<Route>&, std::shared_ptr<Link> link) {
    const bool answered = link && link->is_open();
    if (!answered && monotonic_now() < calling.until) return calling.pause.start(kPause);
    Member member = std::move(calls_.extract(agent).mapped().member);
    last_answers_[agent] = monotonic_now();
    if (answered) on_answer_(agent, std::move(member), std::move(link));
  };
  calling.dial = std::make_unique<Dial>(calling.member.contact, secret_, kCallTimeout, 0, on_done);
}

RollCall::RollCall(const std::vector<CallBack>& agents, const Secret& secret, Handler on_done)
    : on_done_(std::move(on_done)), links_(agents.size()), unanswered_(agents.size()) {
  for (const auto& [agent, member] : agents) {
    const auto on_dialled = [this, index = dials_.size(), name = member.name](const std::vector<Route>& routes,
                                                                              auto link) {
      if (!link || !link->is_open()) {
        dials_.clear();
        return on_done_(Error{
            format("it cannot reach {} from there: {}", name, routes.empty() ? "no address" : routes[0].failure)});
      }
      links_[index] = std::move(link);
      if (--unanswered_ == 0) on_done_(std::move(links_));
    };
    dials_.push_back(std::make_unique<Dial>(member.contact, secret, 2 * kCallTimeout, 0, on_dialled));
  }
}

}  // namespace dlrun
