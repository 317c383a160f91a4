#include "bootstrap/ssh_relay_link.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kLeastPatience = 5 * kSecond;

}  // namespace

SshRelayLink::SshRelayLink(const LogIn& errand, Handlers handlers)
    : errand_(errand),
      handlers_(std::move(handlers)),
      stall_([this] { take_back(format("no answer for {}", describe_duration(patience_))); }) {
  for (const auto& login : errand.logins) pending_.insert(login.agent);
}

// A firewall between the nodes may swallow ssh's packets, and the launcher must have time left to log in itself.
void SshRelayLink::expect(Milliseconds login_time) {
  if (pending_.empty()) return;
  patience_ = std::min(std::max(kLeastPatience, 4 * login_time), errand_.timeouts.start / 4);
  stall_.start(patience_);
}

void SshRelayLink::open(std::shared_ptr<Link> link, Milliseconds login_time) {
  if (pending_.empty()) return;
  expect(login_time);
  link_ = std::move(link);
  link_->set_handlers({.on_open =
                           [this] {
                             if (pending_.empty()) return link_->close();
                             link_->send({.message = errand_});
                             link_->keep_alive(errand_.timeouts.node);
                           },
                       .on_link_message = [this](const LinkEnvelope& report) { on_report(report); },
                       .on_broken =
                           [this](const std::string&) {
                             is_lost_ = !is_dismissed_;
                             take_back("the outpost has ended");
                           }});
}

void SshRelayLink::note_announced(int agent) {
  carried_.insert(pending_.extract(agent));
  pending_.empty() ? stall_.stop() : stall_.start(patience_);
}

void SshRelayLink::take_back(const std::string& reason) {
  stall_.stop();
  for (const int agent : std::exchange(pending_, {})) {
    if (link_) link_->send({agent, CancelLogin{}});
    handlers_.on_taken_back(agent, reason);
  }
}

void SshRelayLink::dismiss() {
  is_dismissed_ = true;
  pending_.clear();
  stall_.stop();
  if (link_) link_->is_open() ? link_->send({.message = EndLogins{}}) : link_->close();
}

void SshRelayLink::on_report(const LinkEnvelope& report) {
  const int agent = report.agent;
  if (!pending_.contains(agent) && !carried_.contains(agent)) return;
  if (const auto* said = std::get_if<LoginSaid>(&report.message)) return handlers_.on_line(agent, *said);
  const auto* ended = std::get_if<LoginEnded>(&report.message);
  if (ended == nullptr) return;
  if (carried_.erase(agent) > 0) return handlers_.on_exit(agent, ended->wait_status);
  pending_.erase(agent);
  handlers_.on_taken_back(agent, "its client " + describe_wait_status(ended->wait_status));
}

}  // namespace dlrun
