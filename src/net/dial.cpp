#include "net/dial.hpp"

#include <algorithm>

#include "os/interfaces.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

bool is_own_address(const std::string& address) {
  static const auto interfaces = list_unranked_interfaces();
  return std::any_of(interfaces.begin(), interfaces.end(), [&](const auto& own) { return own.address == address; });
}

}  // namespace

Dial::Dial(Contact target, const Secret& secret, Milliseconds limit, Milliseconds settle, Handler on_done)
    : target_(std::move(target)),
      secret_(secret),
      settle_(settle),
      on_done_(std::move(on_done)),
      attempts_(target_.addresses.size()),
      unsettled_(target_.addresses.size()),
      end_([this] {
        attempts_.clear();
        const Handler handler = std::move(on_done_);
        handler(std::move(routes_), std::move(first_));
      }) {
  end_.start(unsettled_ == 0 ? 0 : limit);
  for (const auto& address : target_.addresses) routes_.push_back({.target = address, .failure = "no answer"});

  // Loopback and docker0 have one address on every machine. A call to those of another would reach whatever has the
  // port here, and srun stops relaying when a stranger connects to it.
  const bool elsewhere = !std::all_of(target_.addresses.begin(), target_.addresses.end(), is_own_address);
  for (std::size_t index = 0; index < routes_.size(); ++index) {
    if (elsewhere && is_own_address(routes_[index].target)) {
      routes_[index].failure = "also the caller's own address";
      settle_one();
    } else {
      call(index);
    }
  }
}

void Dial::call(std::size_t index) {
  auto socket = start_connection(target_.addresses[index], target_.port);
  if (!socket) {
    routes_[index].failure = socket.error().message;
    return settle_one();
  }
  auto& link = attempts_[index].link;
  link = std::make_shared<Link>(Channel(Channel::Role::kCaller, secret_, target_.id), std::move(*socket), Descriptor());
  link->set_handlers({.on_open = [this, index] { on_open(index); },
                      .on_broken = [this, index](const std::string& reason) { on_broken(index, reason); }});
}

void Dial::on_open(std::size_t index) {
  auto link = std::move(attempts_[index].link);
  link->set_handlers({});
  routes_[index] = {routes_[index].target, local_address(link->socket())};
  if (!first_) {
    first_ = std::move(link);
    end_.start(settle_);
  }
  settle_one();
}

void Dial::on_broken(std::size_t index, const std::string& reason) {
  routes_[index].failure = reason;
  if (reason == Link::kClosedByPeer && attempts_[index].retries_left-- > 0) return call(index);
  settle_one();
}

void Dial::settle_one() {
  if (--unsettled_ == 0) end_.start(0);
}

std::shared_ptr<void> dial_member(const Member& member, Milliseconds limit, Branches::OnDialled on_done) {
  return std::make_shared<Dial>(member.contact, as_secret(member.key), limit, 0, std::move(on_done));
}

}  // namespace dlrun
