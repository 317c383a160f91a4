#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "tree/branches.hpp"
#include "tree/combiner.hpp"

namespace dlrun {

// An agent's way to its parent. Output waits here for credit, and a report may wait a moment for others to travel with.
class Uplink {
 public:
  // `agents` are those of its branch.
  Uplink(std::shared_ptr<AbstractLink> link, int agents) : link_(std::move(link)), combiner_(agents) {}

  // Every order that passes down, since it tells which reports are to come.
  void note_order(const OrderEnvelope& order) { combiner_.note_order(order); }

  void send(ReportEnvelope report, Milliseconds now);
  void add_credit(std::int64_t bytes, Milliseconds now);
  // Sends what is being held. Call it at deadline().
  void flush() { link_->send_together(combiner_.take()); }
  std::optional<Milliseconds> deadline() const { return combiner_.deadline(); }

  // Closes the link. Output is dropped from then on, so that no worker waits for room.
  void abandon();

  AbstractLink& link() const { return *link_; }

  // No output is waiting.
  bool has_room() const { return waiting_.empty(); }

 private:
  void combine(ReportEnvelope report, Milliseconds now);

  std::shared_ptr<AbstractLink> link_;
  Combiner combiner_;
  std::deque<ReportEnvelope> waiting_;
  std::int64_t credit_ = kOutputWindow;
};

}  // namespace dlrun
