#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "net/link.hpp"
#include "tree/branches.hpp"
#include "tree/combiner.hpp"

namespace dlrun {

// An agent's way to its parent.
class Uplink {
 public:
  // `agents` are those of its branch.
  Uplink(std::shared_ptr<Link> link, int agents);

  // Every order that passes down, since it tells which reports are to come.
  void note_order(const OrderEnvelope& order) { combiner_.note_order(order); }

  // Output waits for credit, and a report may wait a moment for others to travel with.
  void send(ReportEnvelope envelope);
  void finish(int agent) {
    flush();
    link_->send({agent, Finished{}});
  }
  void add_credit(std::int64_t bytes);

  // Closes the link. Output is dropped from then on, so that no worker waits for room.
  void abandon();

  void announce_pause() { link_->announce_pause(); }
  bool is_open() const { return link_->is_open(); }

  // No output is waiting.
  bool has_room() const { return waiting_.empty(); }

 private:
  void combine(ReportEnvelope envelope);
  void flush();

  std::shared_ptr<Link> link_;
  Combiner combiner_;
  Timer hold_;
  std::deque<ReportEnvelope> waiting_;
  std::int64_t credit_ = kOutputWindow;
};

}  // namespace dlrun
