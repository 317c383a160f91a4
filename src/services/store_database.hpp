#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "services/store_wire.hpp"

namespace dlrun::store {

using ClientId = std::uint64_t;

// What a client is blocked on.
struct Wait {
  std::string key;  // The first that is still missing, as on the wire: a client puts "/" in front.
  bool is_barrier = false;
};

// The keys, queues and waits of one TCPStore. Bytes from clients go in, and bytes for clients come out.
class Database {
 public:
  explicit Database(int world_size, const Limits& limits = {}) : world_size_(world_size), budget_{limits} {}
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  void open(ClientId id);
  void close(ClientId id);

  // After a fault, close the client. The requests before the fault have been served.
  Result<Done, Fault> receive(ClientId id, std::string_view bytes);

  Replies& replies_for(ClientId id) { return clients_.at(id).replies; }

  // The clients that got a reply through another's doing since the last call. Some may have been closed since.
  std::vector<ClientId> take_woken() { return std::exchange(woken_, {}); }

  std::optional<Wait> wait_of(ClientId id) const;
  bool has_spoken(ClientId id) const { return clients_.at(id).reader.has_begun(); }

  // Whether a rank has set up the default process group for a second time, over the keys of the first.
  bool was_initialised_again() const { return initialised_again_; }

  std::size_t memory_used() const { return budget_.used; }

 private:
  struct Client;
  struct Waiter {
    Client* client;
    std::size_t slot;  // In the client's `awaited`.
  };
  using Waiters = std::multimap<std::string, Waiter>;  // Those of one key are in the order of their arrival.

  struct Client {
    ClientId id;
    RequestReader reader;
    Replies replies;
    Charge wait_charge;
    std::vector<Waiters::iterator> awaited;  // The end, for a key that has come.
    std::size_t missing = 0;
    bool at_barrier = false;
    bool is_surplus = false;  // It announced itself after as many clients as the job has ranks.
  };

  Result<Done, Fault> serve(Client& client, Request request);
  Result<Done, Fault> check_room(const Client& client, const Request& request) const;
  void settle_old_deletes();

  std::shared_ptr<Value> make_value(const std::string& key, std::string bytes);
  void set(const Client& client, const std::string& key, std::string bytes);
  void get(Client& client, const std::string& key) const;
  void compare_set(Client& client, const std::string& key, const std::string& expected, std::string desired);
  Result<Done, Fault> append(const std::string& key, std::string_view bytes);
  Result<std::int64_t, Fault> add(const std::string& key, std::int64_t amount);
  void pop(Client& client, const std::string& key);
  std::int64_t queue_length(const std::string& key) const;
  bool has(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

  void begin_wait(Client& client, Request request);
  void end_wait(Client& client);
  void wake(const std::string& key, std::size_t most = SIZE_MAX);

  int world_size_;
  Budget budget_;
  std::unordered_map<std::string, std::shared_ptr<Value>> values_;
  std::unordered_map<std::string, std::list<std::shared_ptr<Value>>> queues_;  // None is empty.
  std::unordered_map<ClientId, Client> clients_;
  Waiters waiters_;
  std::vector<ClientId> woken_;
  std::size_t silent_clients_ = 0;
  std::set<ClientId> maybe_deleting_;
  bool initialised_again_ = false;
};

}  // namespace dlrun::store
