#include "net/uplink.hpp"

#include "os/spawn.hpp"
#include "protocol/codec.hpp"

namespace dlrun {

Uplink::Uplink(std::shared_ptr<Link> link, int agents)
    : link_(std::move(link)), combiner_(agents), hold_([this] { flush(); }) {}

void Uplink::send(ReportEnvelope envelope) {
  if (!std::holds_alternative<Output>(envelope.message)) return combine(std::move(envelope));
  waiting_.push_back(std::move(envelope));
  add_credit(0);
}

void Uplink::add_credit(std::int64_t bytes) {
  for (credit_ += bytes; credit_ > 0 && !waiting_.empty(); waiting_.pop_front()) {
    credit_ -= cost_of(std::get<Output>(waiting_.front().message));
    combine(std::move(waiting_.front()));
  }
}

void Uplink::abandon() {
  link_->close();
  credit_ = INT64_MAX;
  waiting_.clear();
}

void Uplink::combine(ReportEnvelope envelope) {
  const Milliseconds now = monotonic_now();
  const auto before = combiner_.deadline();
  combiner_.add(std::move(envelope), now);
  if (combiner_.deadline() <= now) return flush();
  if (combiner_.deadline() != before) hold_.set(combiner_.deadline());
}

void Uplink::flush() {
  hold_.stop();
  link_->send_together(combiner_.take());
}

}  // namespace dlrun
