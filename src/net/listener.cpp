#include "net/listener.hpp"

#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostCallers = 512;
constexpr int kAcceptsPerTurn = 16;  // Handshakes under way must get their turn too.

}  // namespace

Listener::Listener(Descriptor socket, const Secret& secret, std::uint64_t own_id, Handler on_caller)
    : secret_(secret),
      own_id_(own_id),
      on_caller_(std::move(on_caller)),
      socket_(std::move(socket), [this] { accept_callers(); }) {
  socket_.want({.read = true});
}

void Listener::accept_callers() {
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    Descriptor socket = accept_connection(socket_.descriptor());
    if (!socket) return;
    if (callers_.size() >= kMostCallers) callers_.erase(callers_.begin());
    const std::uint64_t arrival = arrivals_++;
    auto& link = callers_[arrival];
    link = std::make_shared<Link>(Channel(Channel::Role::kCallee, secret_, own_id_), std::move(socket), Descriptor());
    const auto hand_over = [this, arrival](LinkEnvelope envelope) {
      auto caller = std::move(callers_.extract(arrival).mapped());
      caller->set_handlers({});
      on_caller_(std::move(caller), std::move(envelope));
    };
    const auto drop = [this, arrival](const auto&) { callers_.extract(arrival).mapped()->close(); };
    link->set_handlers({.on_link_message = hand_over, .on_order = drop, .on_report = drop, .on_broken = drop});
  }
}

}  // namespace dlrun
