#include "controller/actions.hpp"

namespace dlrun {

std::vector<Host> JobSettings::working_hosts() const {
  return {hosts.begin(), nodes > 0 && nodes < std::ssize(hosts) ? hosts.begin() + nodes : hosts.end()};
}

void Outbox::send(int agent, Order message) { actions.emplace_back(OrderEnvelope{agent, std::move(message)}); }

void Outbox::say(std::string text) { actions.emplace_back(Say{std::move(text)}); }

void Outbox::warn(std::string text) { actions.emplace_back(Say{std::move(text), true}); }

}  // namespace dlrun
