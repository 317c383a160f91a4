#include "network.hpp"

#include <doctest/doctest.h>

namespace dlrun::sim {

bool Clock::run_next() {
  if (events_.empty()) return false;
  const auto event = events_.extract(events_.begin());
  now_ = std::max(now_, event.key());
  event.mapped()();
  return true;
}

void Alarm::set(std::optional<Milliseconds> time) {
  if (std::exchange(time_, time) == time || !time) return;
  clock_.after(std::max<Milliseconds>(*time - clock_.now(), 1), [this, time] {
    if (time_ != time) return;
    time_.reset();
    on_time_();
  });
}

std::pair<SimulatedLink::Pointer, SimulatedLink::Pointer> SimulatedLink::connect(Clock& clock) {
  const auto one = std::make_shared<SimulatedLink>(clock);
  const auto other = std::make_shared<SimulatedLink>(clock);
  one->peer_ = other;
  other->peer_ = one;
  return {one, other};
}

void SimulatedLink::close() {
  if (!std::exchange(is_open_, false)) return;
  if (is_on_lossy_path) return mute();
  tell_peer([](SimulatedLink& peer) { peer.fail(std::string(kClosedByPeer)); });
}

void SimulatedLink::keep_alive(Milliseconds timeout) {
  timeout_ = timeout;
  expect_silence();
}

void SimulatedLink::mute() {
  const auto other = peer();
  if (other && !std::exchange(other->hears_nothing_, true)) other->expect_silence();
}

void SimulatedLink::send_frame(const Encoded& frame) {
  if (!is_open_) return;
  tell_peer([bytes = frame.head + std::string(frame.body)](SimulatedLink& peer) {
    if (!peer.receive_frame(bytes)) FAIL("a frame cannot be read");
  });
}

void SimulatedLink::tell_peer(std::function<void(SimulatedLink&)> event) {
  last_arrival_ = std::max(last_arrival_, clock_.now() + (clock_.pick(60) == 0 ? clock_.pick(300) : clock_.pick(15)));
  clock_.after(last_arrival_ - clock_.now(), [other = peer(), happen = std::move(event)] {
    if (other && other->is_open_ && !other->hears_nothing_) happen(*other);
  });
}

// A real link counts from the last heartbeat, which came up to a period before, and looks once a period.
void SimulatedLink::expect_silence() {
  if (!hears_nothing_ || timeout_ == 0) return;
  silent_since_ = clock_.now();
  const Milliseconds period = std::min(timeout_ / 8, 2 * kSecond);
  clock_.after(timeout_ - period + clock_.pick(3 * period), [self = shared_from_this()] { self->fail("silence"); });
}

void SimulatedLink::fail(const std::string& reason) {
  if (!is_open_) return;
  close();
  if (const auto on_broken = handlers_.on_broken) on_broken(reason);
}

}  // namespace dlrun::sim
