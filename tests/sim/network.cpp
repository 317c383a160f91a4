#include "network.hpp"

#include <doctest/doctest.h>

namespace dlrun::sim {

bool Clock::run_next() {
  const auto time_of_link_event = [&] { return now_ + link_events_.begin()->first - link_time_; };
  const bool is_of_link = !link_events_.empty() && link_events_.begin()->first <= link_time_limit_ &&
                          (events_.empty() || time_of_link_event() < events_.begin()->first);
  if (!is_of_link && events_.empty()) return false;
  const Milliseconds time = std::max(now_, is_of_link ? time_of_link_event() : events_.begin()->first);
  link_time_ = std::min(link_time_ + time - now_, link_time_limit_);
  now_ = time;
  auto& queue = is_of_link ? link_events_ : events_;
  queue.extract(queue.begin()).mapped()();
  return true;
}

void Clock::after_link_time(Milliseconds delay, std::function<void()> event) {
  link_events_.emplace(link_time_ + delay, std::move(event));
}

// Long enough for a link to break and a lease to run out.
void Clock::note_fault() { link_time_limit_ = link_time_ + 40 * kSecond; }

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
  clock_.note_fault();
  if (is_on_lossy_path) return mute();
  tell_peer([](SimulatedLink& peer) { peer.fail(std::string(kClosedByPeer)); });
}

// The first beat comes early, as it would on a link that has been up for a while.
void SimulatedLink::schedule_beat(Milliseconds delay) {
  clock_.after_link_time(std::exchange(has_beaten_, true) ? delay : 1 + clock_.pick(delay),
                         [self = shared_from_this()] {
                           if (self->is_open_) self->beat();
                         });
}

void SimulatedLink::mute() {
  clock_.note_fault();
  if (const auto other = peer()) other->hears_nothing_ = true;
}

void SimulatedLink::send_frame(const Encoded& frame) {
  if (!is_open_) return;
  tell_peer([bytes = frame.head + std::string(frame.body)](SimulatedLink& peer) {
    peer.note_heard();
    if (!peer.receive_frame(bytes)) FAIL("a frame cannot be read");
  });
}

void SimulatedLink::tell_peer(std::function<void(SimulatedLink&)> event) {
  last_arrival_ = std::max(last_arrival_, clock_.now() + (clock_.pick(60) == 0 ? clock_.pick(300) : clock_.pick(15)));
  clock_.after(last_arrival_ - clock_.now(), [other = peer(), happen = std::move(event)] {
    if (other && other->is_open_ && !other->hears_nothing_) happen(*other);
  });
}

}  // namespace dlrun::sim
