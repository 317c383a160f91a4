#include "agent/control_relay.hpp"

#include "base/bytes.hpp"
#include "ctl/protocol.hpp"
#include "os/sockets.hpp"

namespace dlrun {

ControlRelay::Call::Call(ControlRelay& relay, std::int64_t number, Descriptor connection)
    : socket(std::move(connection), [&relay, number] { relay.read(number); }),
      timeout([this] { answer(*this, no_head_answer()); }) {}

void ControlRelay::listen(const std::string& job) {
  if (listener_) return;
  listener_ =
      Watch(listen_on_abstract_address(make_control_address(job, ControlEnd::kAgent)), [this] { accept_callers(); });
  listener_.want({.read = true});
}

void ControlRelay::accept_callers() {
  while (Descriptor connection = accept_own_user(listener_.descriptor())) {
    ++last_number_;
    calls_.try_emplace(last_number_, *this, last_number_, std::move(connection));
  }
}

void ControlRelay::read(std::int64_t number) {
  Call& call = calls_.at(number);
  call.socket.receive();
  auto request = take_fields(call.socket.incoming());
  if (call.socket.has_ended() || !request ||
      (*request && ((*request)->empty() || std::exchange(call.has_asked, true)))) {
    if (call.is_awaited) report_({number});
    calls_.erase(number);
  } else if (*request) {
    call.is_awaited = true;
    call.timeout.start(kTimeForHead);
    report_({number, std::move(**request)});
  }
}

void ControlRelay::on_answer(const ControlAnswer& order) {
  if (const auto call = calls_.find(order.call); call != calls_.end()) answer(call->second, order.fields);
}

void ControlRelay::on_new_parent() {
  for (auto& [number, call] : calls_) answer(call, no_head_answer());
}

void ControlRelay::answer(Call& call, const Fields& fields) {
  if (!std::exchange(call.is_awaited, false)) return;
  call.timeout.stop();
  call.socket.send(encode_fields(fields));
}

}  // namespace dlrun
