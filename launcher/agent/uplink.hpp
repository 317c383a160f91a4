#pragma once

// Back-pressure works by credit. An agent may have one window of output on its way to its parent, which grants more
// as it passes the bytes on. So a slow reader stops the workers' pipes from being read, while every link keeps
// flowing, and heartbeats and failures never wait behind more than a window.

#include <cstdint>
#include <deque>
#include <memory>

#include "job/combiner.hpp"
#include "wire/link.hpp"

namespace dlrun {

inline constexpr std::int64_t kOutputWindow = 256 << 10;

// Includes an overhead, so that a flood of tiny writes is bounded too.
inline std::int64_t cost_of(const Output& output) { return std::ssize(output.bytes) + 128; }

// An agent's way to its parent.
class Uplink {
 public:
  // `agents` are those of its branch.
  Uplink(std::shared_ptr<Link> link, int agents);

  // Every order that passes down, since it tells which reports are to come.
  void note_order(const Envelope& order) { combiner_.note_order(order); }

  // Output waits for credit, and a report may wait a moment for others to travel with.
  void send(Envelope envelope);
  void add_credit(std::int64_t bytes);

  // Closes the link. Output is dropped from then on, so that no worker waits for room.
  void abandon();

  void announce_pause() { link_->announce_pause(); }
  bool is_open() const { return link_->is_open(); }

  // No output is waiting.
  bool has_room() const { return waiting_.empty(); }

 private:
  void combine(Envelope envelope);
  void flush();

  std::shared_ptr<Link> link_;
  Combiner combiner_;
  Timer hold_;
  std::deque<Envelope> waiting_;
  std::int64_t credit_ = kOutputWindow;
};

}  // namespace dlrun
