#include "agent/uplink.hpp"

namespace dlrun {

void Uplink::send(Envelope envelope) {
  if (!std::holds_alternative<Output>(envelope.message)) return link_->send(envelope);
  waiting_.push_back(std::move(envelope));
  add_credit(0);
}

void Uplink::add_credit(std::int64_t bytes) {
  for (credit_ += bytes; credit_ > 0 && !waiting_.empty(); waiting_.pop_front()) {
    credit_ -= cost_of(std::get<Output>(waiting_.front().message));
    link_->send(waiting_.front());
  }
}

void Uplink::abandon() {
  link_->close();
  credit_ = INT64_MAX;
  waiting_.clear();
}

}  // namespace dlrun
