#include "agent/clients.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// The ranks of a node tend to reach a barrier together, and one message for them all spares the launcher a wake-up for
// each. Nobody waits the longer: a barrier cannot end before the last of them arrives, and that sends them on.
constexpr Milliseconds kHoldArrivals = 2;

Fields refusal(std::string message) { return {"error", "usage", std::move(message), "1"}; }

}  // namespace

// An abstract address leaves no file behind, and does not depend on the length of TMPDIR.
Clients::Clients(Admission admission, std::function<void(Calls)> forward)
    : admission_(std::move(admission)),
      forward_(std::move(forward)),
      address_(format("@dlrun-{:016x}", random_id())),
      listener_(listen_on_abstract_address(address_.substr(1)), [this] { accept_clients(); }),
      last_calls_(admission_.workers),
      flush_timer_([this] { flush(); }) {
  listener_.want({.read = true});
}

void Clients::deliver(const Reply& reply) {
  const auto frame = std::make_shared<const std::string>(encode_fields(reply.fields));
  for (const std::int64_t number : reply.clients) {
    const auto found = clients_.find(number);
    if (found == clients_.end() || !found->second.awaits_reply) continue;
    arrivals_ -= std::exchange(found->second.at_barrier, false) ? 1 : 0;
    last_calls_[*found->second.rank - admission_.first_rank] = monotonic_now();
    send(found->second, frame);
  }
}

void Clients::flush() {
  flush_timer_.stop();
  if (!held_.empty()) forward_({admission_.attempt, std::exchange(held_, {})});
}

void Clients::accept_clients() {
  while (Descriptor socket = accept_own_user(listener_.descriptor())) {
    const std::int64_t number = ++last_number_;
    Client& client = clients_[number];
    client.socket = Watch(std::move(socket), [this, number, &client] {
      write(client);
      read(number);
    });
    client.socket.want({.read = true});
  }
}

void Clients::read(std::int64_t number) {
  static std::array<char, 65536> buffer;
  Client& client = clients_.at(number);
  const auto count = read_some(client.socket.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  client.incoming.append(buffer.data(), *count);
  do {
    if (*count == 0 || client.awaits_reply || client.outgoing) return drop(number);
    auto request = take_fields(client.incoming);
    if (!request || (*request && (*request)->empty())) return drop(number);
    if (!*request) return;
    serve(number, client, std::move(**request));
  } while (!client.incoming.empty());
}

void Clients::serve(std::int64_t number, Client& client, Fields request) {
  const auto answer = [&](const Fields& fields) { send(client, std::make_shared<std::string>(encode_fields(fields))); };
  if (!client.rank) return answer(greet(client, request));
  if (request[0] == "status") return answer({"ok", stopping_ ? "1" : "0"});
  last_calls_[*client.rank - admission_.first_rank] = monotonic_now();
  if (request[0] == "heartbeat") return answer({"ok"});

  client.awaits_reply = true;
  client.at_barrier = request[0] == "barrier";
  held_.push_back({number, *client.rank, std::move(request)});
  if (!client.at_barrier || ++arrivals_ >= admission_.workers) return flush();
  if (!flush_timer_.is_running()) flush_timer_.start(kHoldArrivals);
}

Fields Clients::greet(Client& client, const Fields& hello) const {
  constexpr std::size_t kHelloSize = 5;
  if (hello.size() < kHelloSize || hello[0] != "hello" || hello[1] != "1") {
    return refusal("this client speaks a protocol that this release of dlrun does not know; upgrade dlrun");
  }
  if (hello[2] != admission_.job || hello[3] != std::to_string(admission_.attempt)) {
    return refusal(format("this process belongs to attempt {} of job {}, but attempt {} of job {} is running",
                          printable(hello[3]), printable(hello[2]), admission_.attempt, admission_.job));
  }
  client.rank = parse_in_range(hello[4], admission_.first_rank, admission_.first_rank + admission_.workers - 1);
  if (client.rank) return {"ok"};
  return refusal(format("rank {} is not on this node; has the script changed RANK?", quote(hello[4])));
}

void Clients::send(Client& client, std::shared_ptr<const std::string> frame) {
  client.awaits_reply = false;
  client.outgoing = std::move(frame);
  client.sent = 0;
  write(client);
}

// If the client has gone, the next read tells.
void Clients::write(Client& client) {
  if (!client.outgoing) return;
  const std::string_view rest = std::string_view(*client.outgoing).substr(client.sent);
  const ssize_t count = ::write(client.socket.descriptor(), rest.data(), rest.size());
  if (count > 0) client.sent += count;
  if (count == std::ssize(rest) || (count < 0 && errno != EAGAIN)) client.outgoing.reset();
  client.socket.want({.read = true, .write = client.outgoing != nullptr});
}

void Clients::drop(std::int64_t number) {
  const auto entry = clients_.extract(number);
  const Client& client = entry.mapped();
  arrivals_ -= client.at_barrier ? 1 : 0;
  if (!client.rank) return;
  held_.push_back({number, *client.rank, {}});
  flush();
}

}  // namespace dlrun
