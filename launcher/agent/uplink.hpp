#pragma once

// Back-pressure works by credit. An agent may have one window of output on its way to its parent, which grants more
// as it passes the bytes on. So a slow reader stops the workers' pipes from being read, while every link keeps
// flowing, and heartbeats and failures never wait behind more than a window.

#include <cstdint>
#include <deque>
#include <memory>

#include "wire/link.hpp"

namespace dlrun {

inline constexpr std::int64_t kOutputWindow = 256 << 10;

// Includes an overhead, so that a flood of tiny writes is bounded too.
inline std::int64_t cost_of(const Output& output) { return std::ssize(output.bytes) + 128; }

// An agent's way to its parent.
class Uplink {
 public:
  explicit Uplink(std::shared_ptr<Link> link) : link_(std::move(link)) {}

  // Output waits for credit; all else goes at once.
  void send(Envelope envelope);
  void add_credit(std::int64_t bytes);

  // Closes the link. Output is dropped from then on, so that no worker waits for room.
  void abandon();

  // No output is waiting.
  bool has_room() const { return waiting_.empty(); }

 private:
  std::shared_ptr<Link> link_;
  std::deque<Envelope> waiting_;
  std::int64_t credit_ = kOutputWindow;
};

}  // namespace dlrun
