// The service of one node, in this process, with real workers and sockets.

#include <doctest/doctest.h>
#include <sys/wait.h>

#include "agent/serve/services.hpp"
#include "agent/serve/store/store.hpp"
#include "agent/workers.hpp"
#include "base/format.hpp"
#include "os/processes.hpp"
#include "services/requests.hpp"

namespace dlrun::store {
namespace {

// Shell code that connects, sends the requests and stays.
std::string client(const std::string& requests) {
  std::string escaped;
  for (const char byte : kHello + requests) escaped += format("\\x{:02x}", static_cast<unsigned char>(byte));
  return format("exec 3<>/dev/tcp/127.0.0.1/$0; printf '{}' >&3; exec cat <&3", escaped);
}

struct Node {
  JobSpec job;
  World world{.size = 5, .hosts = {"here"}, .addresses = {"127.0.0.1"}};
  NodePlan plan{.host = "here", .workers = 5};
  Hardware hardware;
  Environment environment;
  Workers workers{0, {}};
  bool is_cut_off = false;
  Venue venue{job, world, plan, hardware, environment, workers, "", [this](const Report& message) { pass(message); }};
  BoundSocket listener = listen_on_free_port(Reach::kLoopback);
  std::unique_ptr<Service> service = start_store(venue, std::move(listener.socket));

  void pass(const Report& message) {
    if (!is_cut_off)
      loop_mailbox()([this, peer_message = std::get<PeerMessage>(message)] { service->on_peer_message(peer_message); });
  }

  void start(int rank, const std::string& script) {
    const Descriptor null = open_null();
    const Command command{"/bin/bash", {"bash", "-c", script, std::to_string(listener.port)}, current_environment()};
    workers.add(rank, spawn(command, {null.get(), null.get(), null.get()}));
  }

  StoreCensus census(Milliseconds limit = kMinute) const {
    StoreCensus result;
    // From within the loop: libuv 1.45 and later would run a timer that is due, and stop, before reading any socket.
    loop_mailbox()([&] {
      dynamic_cast<StoreService&>(*service).take_census(limit, [&](StoreCensus census) {
        result = std::move(census);
        stop_event_loop();
      });
    });
    run_event_loop();
    return result;
  }
};

TEST_CASE("a census names the ranks that are connected, and the keys that they wait for") {
  become_subreaper();
  Node node;
  CHECK(node.census().connected.empty());

  node.start(0, client(ask(Operation::kCountKeys)));
  node.start(1, format("({}); true", client(ask(Operation::kWait, 1, "/from a child"))));
  node.start(3, client(ask(Operation::kBarrier, "/all", 5)));
  const Descriptor null = open_null();
  spawn({"/bin/bash", {"bash", "-c", client(""), std::to_string(node.listener.port)}, current_environment()},
        {null.get(), null.get(), null.get()});  // Of no rank.

  StoreCensus census;
  const Milliseconds deadline = monotonic_now() + kMinute;
  while (census.connected.size() < 3 || census.blocked.size() < 2 || census.unidentified < 1) {
    REQUIRE(monotonic_now() < deadline);
    census = node.census();
  }
  CHECK(census.connected == std::vector{0, 1, 3});
  CHECK(census.unidentified == 1);
  std::string blocked;
  for (const auto& [rank, key] : census.blocked) blocked += format("{} {}; ", rank, key);
  CHECK(blocked == "1 from a child; 3 all; ");

  node.is_cut_off = true;
  CHECK(node.census(1).unidentified == 4);

  node.service.reset();  // Which ends the clients.
  while (wait(nullptr) > 0) {
  }
}

}  // namespace
}  // namespace dlrun::store
