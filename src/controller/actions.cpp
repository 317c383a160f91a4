#include "controller/actions.hpp"

#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

Outcome failed_by(Cause cause) {
  constexpr std::size_t kShownGroups = 3;
  constexpr std::size_t kShownFrames = 12;
  Error error{cause.summary, cause.hint, cause.status};
  if (cause.stopped == 1) error.message += "; the other rank was stopped";
  if (cause.stopped > 1) error.message += format("; the other {} ranks were stopped", cause.stopped);
  for (const auto& line : cause.lines) error.message += "\n  " + line;
  if (cause.missing_file) error.message += "\n" + cause.missing_file->summary;
  if (!cause.stacks.empty()) error.message += "\n" + summarise_stacks(cause.stacks);
  for (const auto& line : list_stacks(cause.stacks, kShownGroups, kShownFrames)) error.message += "\n  " + line;
  if (!cause.alike.empty()) error.message += format("\n{} failed in the same way", describe_ranks(cause.alike));
  if (!cause.victims.empty()) error.message += format("\n{} failed in consequence", describe_ranks(cause.victims));
  return {std::move(error), std::move(cause)};
}

Outcome stopped_by_signal(int signal, const std::string& host) {
  Error error{.status = kExitSignalBase + signal};
  // A reader that has seen enough, as in `| head`, is not worth a message.
  if (signal != SIGPIPE)
    error.message = format("the job was stopped by {}{}", signal_name(signal), host.empty() ? "" : " on " + host);
  return {.failure = std::move(error), .was_stopped = true};
}

std::vector<Host> JobSettings::working_hosts() const {
  return {hosts.begin(), nodes > 0 && nodes < std::ssize(hosts) ? hosts.begin() + nodes : hosts.end()};
}

void Outbox::send(int agent, Order message) { actions.emplace_back(OrderEnvelope{agent, std::move(message)}); }

void Outbox::say(std::string text) { actions.emplace_back(Say{std::move(text)}); }

void Outbox::note(Milestone milestone) { actions.emplace_back(std::move(milestone)); }

void Outbox::warn(std::string text) { actions.emplace_back(Say{std::move(text), true}); }

}  // namespace dlrun
