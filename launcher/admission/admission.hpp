// Admits to a TCP service only the job's user on the job's nodes. The caller's address names a node, and that node's
// kernel names the user. The first node asks the others with these PeerMessage messages:
//
//   "vouch", Endpoints...  ->  "vouched", Owner...
//   "addresses?", ""       ->  "addresses", Address...     Of every node, once, when an unknown address calls.
//
// A node has one question open at a time. Callers that come meanwhile share the next, so a rush costs few messages.

#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>
#include "admission/owners.hpp"
#include "os/event_loop.hpp"
#include "workers/feature.hpp"

namespace dlrun::store {

// A list of plain records as one field of a PeerMessage. The store's protocol already takes all nodes to have one byte
// order.

template <typename Record>
std::string pack(const std::vector<Record>& records) {
  static_assert(std::has_unique_object_representations_v<Record>);
  if (records.empty()) return {};
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record)};
}

template <typename Record>
std::vector<Record> unpack(const std::string& field) {
  std::vector<Record> records(field.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), field.data(), records.size() * sizeof(Record));
  return records;
}

struct Caller {
  Descriptor socket;  // Non-blocking.
  Endpoints endpoints;
  int node_rank = 0;  // Known once the caller has been admitted.
};

// Accepts TCP connections for as long as that leaves the agent enough descriptors for its other work. After that,
// callers wait in the kernel's queue, and the user is told once.
class Acceptor {
 public:
  Acceptor(const NodeContext& context, std::string service_name, Descriptor listener,
           std::function<void(std::vector<Caller>)> on_callers);

 private:
  void accept_callers();
  void pause();
  void resume_if_room();

  const NodeContext& context_;
  std::string service_name_;
  std::function<void(std::vector<Caller>)> on_callers_;
  Watch listener_;
  Timer resumption_;
  int limit_;
  int ceiling_;  // The descriptors from here up to the limit are spared.
  bool told_of_shortage_ = false;
};

// Every node has one, to vouch for its own callers. Only the first node's has a listener, and calls the handlers.
class Admission {
 public:
  struct Handlers {
    std::function<void(Caller)> on_admitted;
    std::function<void(Caller, std::string who)> on_refused;  // May be left out.
  };

  // Messages call the service by `service_name`, such as "PyTorch's store".
  Admission(const NodeContext& context, std::string topic, std::string service_name, Descriptor listener,
            Handlers handlers);

  // It ignores those of other topics, and those that are not listed above.
  void on_peer_message(const PeerMessage& message);

 private:
  struct Questions {
    std::vector<Caller> asked;
    std::vector<Caller> next;
  };

  void examine(std::vector<Caller> callers);
  std::optional<int> node_at(const Address& address);
  void ask(int node_rank);
  void decide(Caller caller, const Owner& owner);
  void refuse(Caller caller, std::string who) const;

  const NodeContext& context_;
  std::string topic_;
  std::string service_name_;
  Handlers handlers_;
  Owners owners_;
  std::optional<Acceptor> acceptor_;
  std::map<Address, int> nodes_;  // Filled when the first caller comes from beyond loopback.
  std::map<int, Questions> questions_;
  std::vector<Caller> unplaced_;
  std::optional<std::size_t> lists_awaited_;  // Absent until the nodes have been asked for their addresses.
  bool told_of_fallback_ = false;
};

}  // namespace dlrun::store
