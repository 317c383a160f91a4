#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>
#include "admission/admission.hpp"
#include "os/event_loop.hpp"
#include "services/store_database.hpp"
#include "workers/feature.hpp"

namespace dlrun::store {

// The store's connections, on the first node.
//
// The connections have an epoll instance of their own, which is one descriptor to the event loop. So the store takes
// one short turn beside the agent's heartbeats and output, however many of its clients are ready.
class Server {
 public:
  struct Visitor {
    int node_rank = 0;
    Endpoints endpoints;
    std::optional<Wait> wait;
  };

  explicit Server(const NodeContext& context);

  void serve(Caller caller);

  // Whether any client has made a request, now or earlier.
  bool was_used() const { return was_used_; }

  // The open connections on which a request has been made.
  std::vector<Visitor> visitors() const;

 private:
  struct Connection : Caller {
    std::uint32_t events = 0;  // Those that epoll reports.
  };

  void take_turn();
  void read(ClientId id, Connection& connection);
  void write(ClientId id, Connection& connection);
  void write_to_woken();
  void watch(ClientId id, Connection& connection, std::uint32_t events);
  void close(ClientId id);
  void explain(const Fault& fault, const Connection& connection);

  const NodeContext& context_;
  Database database_;
  Watch epoll_;
  std::unordered_map<ClientId, Connection> connections_;
  ClientId last_id_ = 0;
  bool was_used_ = false;

  // Each thing is said once.
  std::set<Fault::Kind> told_faults_;
  bool told_of_second_group_ = false;
};

// Tells the user of the first few callers that the store turns away. A caller sees the end of its connection at once,
// but the socket stays for its first byte: port scanners and other jobs' dlruns are not worth a line.
class Refusals {
 public:
  explicit Refusals(const NodeContext& context) : context_(context) {}

  void add(Descriptor socket, std::string who);

 private:
  // False while the caller has neither spoken nor left.
  bool hear_out(int socket, const std::string& who);

  const NodeContext& context_;
  std::map<std::uint64_t, Watch> silent_;  // By arrival.
  std::uint64_t arrivals_ = 0;
  std::set<std::string> told_;
};

}  // namespace dlrun::store
