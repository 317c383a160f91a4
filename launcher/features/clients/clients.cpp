// The node's end of docs/client-protocol.md. It answers what is local, and passes the rest to the head.

#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

Fields refusal(std::string message) { return {"error", "usage", std::move(message), "1"}; }

class Clients : public Feature {
 public:
  explicit Clients(NodeContext& context) : context_(context) {}

  void place(const Hold& hold) override;
  void deliver(const Reply& reply);

 private:
  struct Client {
    Watch socket;
    std::optional<int> rank;  // Once it has said hello.
    bool awaits_reply = false;
    bool awaits_own_folder = false;
    std::string incoming;
    std::shared_ptr<const std::string> outgoing;  // Shared, since a broadcast can be large.
    std::size_t sent = 0;
  };

  void accept_clients();
  void read(std::int64_t number);
  void on_request(std::int64_t number, Client& client, Fields request);
  Fields greet(Client& client, const Fields& hello) const;
  static void send(Client& client, std::shared_ptr<const std::string> frame);
  static void write(Client& client);
  void drop(std::int64_t number);

  NodeContext& context_;
  Watch listener_;
  std::map<std::int64_t, Client> clients_;
  std::int64_t last_number_ = 0;
};

// An abstract address leaves no file behind, and does not depend on the length of TMPDIR.
void Clients::place(const Hold& /*hold*/) {
  context_.client_address = format("@dlrun-{:016x}", random_id());
  listener_ = Watch(listen_on_abstract_address(context_.client_address.substr(1)), [this] { accept_clients(); });
  listener_.want({.read = true});
}

void Clients::deliver(const Reply& reply) {
  const auto frame = std::make_shared<const std::string>(encode_fields(reply.fields));
  for (const std::int64_t number : reply.clients) {
    const auto found = clients_.find(number);
    if (found == clients_.end() || !found->second.awaits_reply) continue;
    context_.last_calls[*found->second.rank] = monotonic_now();
    Client& client = found->second;
    if (client.awaits_own_folder && reply.fields.size() == 2 && reply.fields[0] == "ok") {
      const std::string folder = checkpoint_path(context_.job.output.directory, name_of(reply.fields[1]));
      send(client, std::make_shared<const std::string>(encode_fields({"ok", folder})));
    } else {
      send(client, frame);
    }
  }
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
    on_request(number, client, std::move(**request));
  } while (!client.incoming.empty());
}

void Clients::on_request(std::int64_t number, Client& client, Fields request) {
  const auto answer = [&](const Fields& fields) { send(client, std::make_shared<std::string>(encode_fields(fields))); };
  if (!client.rank) return answer(greet(client, request));
  if (request[0] == "status") return answer({"ok", context_.is_asked_to_stop ? "1" : "0"});
  context_.last_calls[*client.rank] = monotonic_now();
  if (request[0] == "heartbeat") return answer({"ok"});

  client.awaits_reply = true;
  // Under --sync the head knows the output directory as the first node has it, whose home may be elsewhere.
  const bool syncs = !context_.job.sync.directory.empty();
  client.awaits_own_folder = syncs && request[0] == "checkpoint";
  if (syncs && request.size() > 1 && (request[0] == "publish" || request[0] == "remove")) {
    if (auto name = normalise_name(context_.job.output.directory, request[1])) request[1] = std::move(*name);
  }
  context_.report(Calls{context_.world.attempt, {{number, *client.rank, std::move(request)}}});
}

Fields Clients::greet(Client& client, const Fields& hello) const {
  constexpr std::size_t kHelloSize = 5;
  if (hello.size() < kHelloSize || hello[0] != "hello" || hello[1] != "1") {
    return refusal("this client speaks a protocol that this release of dlrun does not know; upgrade dlrun");
  }
  if (hello[2] != context_.job.id || hello[3] != std::to_string(context_.world.attempt)) {
    return refusal(format("this process belongs to attempt {} of job {}, but attempt {} of job {} is running",
                          printable(hello[3]), printable(hello[2]), context_.world.attempt, context_.job.id));
  }
  client.rank =
      parse_in_range(hello[4], context_.node.first_rank, context_.node.first_rank + context_.node.workers - 1);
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
  if (client.rank) context_.report(Calls{context_.world.attempt, {{number, *client.rank, {}}}});
}

}  // namespace

std::unique_ptr<Feature> make_clients(NodeContext& context) { return std::make_unique<Clients>(context); }

void obey(NodeContext& context, const Reply& order) { context.find<Clients>()->deliver(order); }

}  // namespace dlrun
