#include "tree/abstract_link.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

template <typename Kind>
const Kind* link_message(const std::optional<AnyEnvelope>& envelope) {
  const auto* own = envelope ? std::get_if<LinkEnvelope>(&*envelope) : nullptr;
  return own == nullptr ? nullptr : std::get_if<Kind>(&own->message);
}

// Through a copy, since a handler may replace the handlers.
template <typename Content>
void call(std::function<void(Content)> handler, Content& envelope) {  // NOLINT(performance-unnecessary-value-param)
  if (handler) handler(std::move(envelope));
}

}  // namespace

void AbstractLink::deliver(AnyEnvelope envelope) const {
  std::visit(Overloaded{[&](LinkEnvelope& message) { call(handlers_.on_link_message, message); },
                        [&](OrderEnvelope& order) { call(handlers_.on_order, order); },
                        [&](ReportEnvelope& report) { call(handlers_.on_report, report); }},
             envelope);
}

bool AbstractLink::receive_frame(std::string_view frame) {
  auto envelope = decode(frame);
  const auto* bundle = link_message<Bundle>(envelope);
  if (bundle == nullptr) return receive(std::move(envelope));
  return std::ranges::all_of(bundle->frames, [&](const auto& packed) { return !is_open() || receive(decode(packed)); });
}

bool AbstractLink::receive(std::optional<AnyEnvelope> envelope) {
  if (!envelope || link_message<Bundle>(envelope) != nullptr) return false;
  const auto* heartbeat = link_message<Heartbeat>(envelope);
  heartbeat != nullptr ? on_heartbeat(*heartbeat) : deliver(std::move(*envelope));
  return true;
}

Milliseconds AbstractLink::period() const { return std::clamp<Milliseconds>(timeout_ / 8, 1, 2 * kSecond); }

void AbstractLink::keep_alive(Milliseconds timeout) {
  timeout_ = timeout;
  last_heard_ = last_beat_ = now();
  schedule_beat(period());
}

void AbstractLink::keep_lease(LeaseHandlers handlers, Milliseconds age) {
  lease_ = std::move(handlers);
  peer_lease_age_ = age;
}

void AbstractLink::note_heard() {
  silence_ = 0;
  last_heard_ = now();
}

// Silence is counted in beats, not read from the clock, so a stall of this process is not blamed on the peer.
void AbstractLink::beat() {
  if (silence_ >= timeout_) return fail(format("{} for {}", kSilence, describe_duration(timeout_)));
  if (!peer_may_pause_) silence_ += period();
  if (lease_) ++beats_;
  last_beat_ = now();
  schedule_beat(period());
  send_heartbeat();
  if (const auto on_beat = lease_ ? lease_->on_beat : nullptr) on_beat();
}

Milliseconds AbstractLink::unheard() const { return peer_may_pause_ || timeout_ == 0 ? 0 : now() - last_heard_; }

Milliseconds AbstractLink::unconfirmed() const {
  return (beats_ - confirmed_beats_) * period() + std::min(now() - last_beat_, period());
}

void AbstractLink::announce_pause() {
  pause_due_ = now() + 10 * kSecond;
  send_heartbeat();
}

void AbstractLink::send_heartbeat() {
  const Milliseconds age = lease_ && lease_->own_age ? lease_->own_age() : 0;
  send({.message = Heartbeat{now() < pause_due_, beats_, peer_beats_, age}});
}

void AbstractLink::on_heartbeat(const Heartbeat& heartbeat) {
  peer_may_pause_ = heartbeat.may_pause;
  confirmed_beats_ = std::clamp(heartbeat.echo, confirmed_beats_, beats_);
  peer_lease_age_ = std::clamp<Milliseconds>(heartbeat.lease_age, 0, kLongestLeaseAge);
  if (heartbeat.beat <= peer_beats_) return;
  peer_beats_ = heartbeat.beat;
  send_heartbeat();
}

void AbstractLink::fail(const std::string& reason) {
  close();
  if (const auto on_broken = handlers_.on_broken) on_broken(reason);
}

}  // namespace dlrun
