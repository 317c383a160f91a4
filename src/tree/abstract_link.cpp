#include "tree/abstract_link.hpp"

#include <algorithm>

#include "base/overloaded.hpp"

namespace dlrun {
namespace {

template <typename Kind>
const Kind* link_message(const std::optional<AnyEnvelope>& envelope) {
  const auto* own = envelope ? std::get_if<LinkEnvelope>(&*envelope) : nullptr;
  return own == nullptr ? nullptr : std::get_if<Kind>(&own->message);
}

// Through a copy, since a handler may replace the handlers.
template <typename Content>
void call(std::function<void(Content)> handler, Content& envelope) {  // NOLINT(performance-unnecessary-value-param)
  if (handler) handler(std::move(envelope));
}

}  // namespace

void AbstractLink::deliver(AnyEnvelope envelope) const {
  std::visit(Overloaded{[&](LinkEnvelope& message) { call(handlers_.on_link_message, message); },
                        [&](OrderEnvelope& order) { call(handlers_.on_order, order); },
                        [&](ReportEnvelope& report) { call(handlers_.on_report, report); }},
             envelope);
}

bool AbstractLink::receive_frame(std::string_view frame) {
  auto envelope = decode(frame);
  const auto* bundle = link_message<Bundle>(envelope);
  if (bundle == nullptr) return receive(std::move(envelope));
  return std::ranges::all_of(bundle->frames, [&](const auto& packed) { return !is_open() || receive(decode(packed)); });
}

bool AbstractLink::receive(std::optional<AnyEnvelope> envelope) {
  if (!envelope || link_message<Bundle>(envelope) != nullptr) return false;
  const auto* heartbeat = link_message<Heartbeat>(envelope);
  heartbeat != nullptr ? on_heartbeat(*heartbeat) : deliver(std::move(*envelope));
  return true;
}

}  // namespace dlrun
