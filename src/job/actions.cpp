#include "job/actions.hpp"

namespace dlrun {

std::vector<Host> JobSettings::working_hosts() const {
  return {hosts.begin(), nodes > 0 && nodes < std::ssize(hosts) ? hosts.begin() + nodes : hosts.end()};
}

void Turn::send(int agent, Message message) { actions.emplace_back(Envelope{agent, std::move(message)}); }

void Turn::say(std::string text) { actions.emplace_back(Say{std::move(text)}); }

void Turn::warn(std::string text) { actions.emplace_back(Say{std::move(text), true}); }

}  // namespace dlrun
