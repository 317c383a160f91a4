// The service of one node, in this process, with real workers and sockets.

#include <doctest/doctest.h>
#include <sys/wait.h>

#include "base/format.hpp"
#include "os/processes.hpp"
#include "services/requests.hpp"
#include "workers/feature.hpp"
#include "workers/workers.hpp"

namespace dlrun {
std::unique_ptr<Feature> make_store(NodeContext& context);
}

namespace dlrun::store {
namespace {

// Shell code that connects, sends the requests and stays.
std::string client(const std::string& requests) {
  std::string escaped;
  for (const char byte : kHello + requests) escaped += format("\\x{:02x}", static_cast<unsigned char>(byte));
  return format("exec 3<>/dev/tcp/127.0.0.1/$0; printf '{}' >&3; exec cat <&3", escaped);
}

struct Node {
  ScratchSpace scratch;
  AgentContext agent{{}, scratch};
  Workers workers{0, {}};
  WorkerOutput output{{}};
  bool is_cut_off = false;
  BoundSocket listener = listen_on_free_port(Reach::kLoopback);
  NodeContext context{.agent = agent,
                      .workers = workers,
                      .output = output,
                      .report = [this](const Report& message) { pass(message); },
                      .ports = {.master = {std::move(listener.socket)}},
                      .world = {.size = 5, .hosts = {"here"}, .addresses = {"127.0.0.1"}},
                      .node = {.host = "here", .workers = 5}};
  std::unique_ptr<Feature> service = make_store(context);

  void pass(const Report& message) {
    if (!is_cut_off)
      loop_mailbox()([this, peer_message = std::get<PeerMessage>(message)] { service->on_peer_message(peer_message); });
  }

  void start(int rank, const std::string& script) {
    const Descriptor null = open_null();
    const Command command{"/bin/bash", {"bash", "-c", script, std::to_string(listener.port)}, current_environment()};
    workers.add(rank, spawn(command, {null.get(), null.get(), null.get()}));
  }

  Inspected inspect(Milliseconds limit = kMinute) const {
    Inspected result;
    // From within the loop: libuv 1.45 and later would run a timer that is due, and stop, before reading any socket.
    loop_mailbox()([&] {
      service->inspect({.depth = Inspect::Depth::kWaits, .limit = limit},
                       {&result, [](Inspected*) { stop_event_loop(); }});
    });
    run_event_loop();
    return result;
  }
};

TEST_CASE("the store names the ranks that are connected, and the keys that they wait for") {
  become_subreaper();
  Node node;
  CHECK(node.inspect().store_visitors.empty());

  node.start(0, client(ask(Operation::kCountKeys)));
  node.start(1, format("({}); true", client(ask(Operation::kWait, 1, "/from a child"))));
  node.start(3, client(ask(Operation::kBarrier, "/all", 5)));
  const Descriptor null = open_null();
  spawn({"/bin/bash", {"bash", "-c", client(""), std::to_string(node.listener.port)}, current_environment()},
        {null.get(), null.get(), null.get()});  // Of no rank.

  Inspected found;
  const Milliseconds deadline = monotonic_now() + kMinute;
  while (found.store_visitors.size() < 3 || found.store_waits.size() < 2) {
    REQUIRE(monotonic_now() < deadline);
    found = node.inspect();
  }
  CHECK(found.store_visitors == std::vector{0, 1, 3});
  std::string blocked;
  for (const auto& [rank, key] : found.store_waits) blocked += format("{} {}; ", rank, key);
  CHECK(blocked == "1 from a child; 3 all; ");

  node.is_cut_off = true;
  CHECK(node.inspect(1).store_visitors.empty());

  node.service.reset();  // Which ends the clients.
  while (wait(nullptr) > 0) {
  }
}

}  // namespace
}  // namespace dlrun::store
