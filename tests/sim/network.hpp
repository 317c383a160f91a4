// Time and links for the simulator. Links carry real frames, in order, after random delays.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>

#include "tree/abstract_link.hpp"

namespace dlrun::sim {

class Clock {
 public:
  explicit Clock(unsigned seed) : random_(seed) {}

  Milliseconds now() const { return now_; }
  int pick(Milliseconds end) { return static_cast<int>(random_() % end); }
  void after(Milliseconds delay, std::function<void()> event) { events_.emplace(now_ + delay, std::move(event)); }
  // False if nothing is left to happen.
  bool run_next();

  // Hours of heartbeats would take too long. So the links' own time stands still, except for a while after a fault.
  Milliseconds link_time() const { return link_time_; }
  void after_link_time(Milliseconds delay, std::function<void()> event);
  void note_fault();

 private:
  std::mt19937 random_;
  Milliseconds now_ = 1;
  std::multimap<Milliseconds, std::function<void()>> events_;
  Milliseconds link_time_ = 0;
  Milliseconds link_time_limit_ = 0;
  std::multimap<Milliseconds, std::function<void()>> link_events_;
};

// One timer, as NodeSystem::wake_at and Controller::deadline want it.
class Alarm {
 public:
  Alarm(Clock& clock, std::function<void()> on_time) : clock_(clock), on_time_(std::move(on_time)) {}
  void set(std::optional<Milliseconds> time);

 private:
  Clock& clock_;
  std::function<void()> on_time_;
  std::optional<Milliseconds> time_;
};

// One end of a link.
class SimulatedLink final : public AbstractLink, public std::enable_shared_from_this<SimulatedLink> {
 public:
  using Pointer = std::shared_ptr<SimulatedLink>;

  explicit SimulatedLink(Clock& clock) : clock_(clock) {}
  static std::pair<Pointer, Pointer> connect(Clock& clock);

  bool is_open() const override { return is_open_; }
  void close() override;

  // Nothing that this end sends, or has sent, arrives any more.
  void mute();
  Pointer peer() const { return peer_.lock(); }
  bool is_on_lossy_path = false;  // The peer does not hear of a close, and has to notice the silence.

 private:
  void send_frame(const Encoded& frame) override;
  void tell_peer(std::function<void(SimulatedLink& peer)> event);
  Milliseconds now() const override { return clock_.link_time(); }
  void schedule_beat(Milliseconds delay) override;

  Clock& clock_;
  std::weak_ptr<SimulatedLink> peer_;
  Milliseconds last_arrival_ = 0;
  bool is_open_ = true;
  bool has_beaten_ = false;
  bool hears_nothing_ = false;
};

}  // namespace dlrun::sim
