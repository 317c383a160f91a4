#include "node/uplink.hpp"

namespace dlrun {

void Uplink::send(ReportEnvelope report, Milliseconds now) {
  if (!std::holds_alternative<Output>(report.message) && !std::holds_alternative<ReportsHeld>(report.message))
    return combine(std::move(report), now);
  waiting_.push_back(std::move(report));
  add_credit(0, now);
}

void Uplink::add_credit(std::int64_t bytes, Milliseconds now) {
  for (credit_ += bytes; credit_ > 0 && !waiting_.empty(); waiting_.pop_front()) {
    if (const auto* output = std::get_if<Output>(&waiting_.front().message)) credit_ -= cost_of(*output);
    combine(std::move(waiting_.front()), now);
  }
}

void Uplink::abandon() {
  link_->close();
  credit_ = INT64_MAX;
  waiting_.clear();
}

void Uplink::combine(ReportEnvelope report, Milliseconds now) {
  combiner_.add(std::move(report), now);
  if (combiner_.deadline() <= now) flush();
}

}  // namespace dlrun
