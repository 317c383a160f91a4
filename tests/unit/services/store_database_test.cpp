#include "services/store_database.hpp"

#include <doctest/doctest.h>

#include <array>
#include <cstdlib>
#include <tuple>

#include "requests.hpp"

namespace dlrun::store {
namespace {

using enum Operation;
using Kind = Fault::Kind;

const std::string kZero(1, '\0');

struct Rig {
  Database database;

  // The clients 0, 1, ... have said `hello`.
  explicit Rig(int clients, const Limits& limits = {}, const std::string& hello = kHello) : database(2, limits) {
    for (int id = 0; id < clients; ++id) {
      database.open(id);
      send(id, hello);
    }
  }

  void send(ClientId id, std::string_view bytes) { REQUIRE(static_cast<bool>(database.receive(id, bytes))); }

  // In small pieces, as from a socket that is nearly full.
  std::string take(ClientId id) {
    std::string bytes;
    Replies& replies = database.replies_for(id);
    while (replies.size() > 0) {
      std::array<std::string_view, 2> pieces;
      const std::size_t before = bytes.size();
      const std::size_t count = replies.peek(pieces, 300);
      for (std::size_t index = 0; index < count; ++index) bytes += pieces[index];
      replies.remove(bytes.size() - before);
    }
    return bytes;
  }

  std::string call(ClientId id, std::string_view bytes) {
    send(id, bytes);
    return take(id);
  }

  Kind fault_of(ClientId id, std::string_view bytes) {
    const auto result = database.receive(id, bytes);
    REQUIRE(!result);
    database.close(id);
    return result.error().kind;
  }
};

void check_every_split(const std::string& requests, const std::string& replies) {
  for (std::size_t cut = 0; cut <= requests.size(); ++cut) {
    Rig rig(1, {}, requests.substr(0, cut));
    CHECK(rig.call(0, requests.substr(cut)) == replies);
  }
  Rig rig(1, {}, "");
  for (const char& byte : requests) rig.send(0, {&byte, 1});
  CHECK(rig.take(0) == replies);
}

TEST_CASE("requests may be split anywhere") {
  const std::string large(600, 'v');
  check_every_split(
      kHello + ask(kPing) + "1234" + ask(kSet, "a", "") + ask(kAppend, "a", large) + ask(kListKeys) +
          ask(kMultiSet, 2, "b", "1", "", "2") + ask(kMultiSet, 0) + ask(kMultiGet, 3, "a", "none", "") +
          ask(kAdd, "b", -3) + ask(kCompareSet, "b", "-2", "x") + ask(kCheck, 2, "a", "none") + ask(kWait, 0) +
          ask(kDelete, "b") + ask(kCountKeys) + ask(kQueuePush, "q", "job") + ask(kQueueLength, "q") +
          ask(kQueuePop, "q") + ask(kQueuePop, "q") + ask(kBarrier, "all", 1) + ask(kCancelWait) + ask(kGet, "all"),
      "1234" + wire(1) + wire("a") + wire(large) + wire("") + wire("2") + wire(-2) + wire("x") + "\1" + kZero +
          wire(1) + wire(2) + wire(1) + wire(1) + wire("job") + wire(0) + kZero + "\1" + wire("1"));
}

TEST_CASE("so may those of PyTorch 2.1, whose kSet begins like kValidate") {
  check_every_split(ask_old(kSet, "a", "1") + ask_old(kAppend, "a", "2") + ask_old(kAdd, "a", 1) +
                        ask_old(kMultiGet, 1, "a") + ask_old(kDelete, "a") + ask_old(kCancelWait),
                    wire(13) + wire("13") + wire(1) + "\1");
}

TEST_CASE("the delete of PyTorch 1.13 is known by its client's silent second connection") {
  Rig rig(1, {}, ask_old(kSet, "a", "1") + ask_old(kSet, "b", "1"));
  CHECK(rig.call(0, "\10" + wire("a")).empty());
  rig.database.open(1);  // It may be admitted late.
  CHECK(rig.database.take_woken() == std::vector<ClientId>{0});
  CHECK(rig.take(0) == wire(1));
  CHECK(rig.call(0, "\10" + wire("a")) == wire(0));
  CHECK(rig.call(0, ask_old(kAppend, "b", "2") + ask_old(kGet, "b")) == wire("12"));
}

TEST_CASE("a wait ends when its last key has come, and tells which it lacks") {
  Rig rig(2);
  CHECK(rig.call(0, ask(kSet, "a", "") + ask(kWait, 4, "a", "b", "c", "b")).empty());
  CHECK(rig.database.wait_of(0)->key == "b");
  rig.send(1, ask(kSet, "b", "") + ask(kCompareSet, "c", "no match", ""));
  CHECK(rig.database.wait_of(0)->key == "c");
  CHECK(rig.database.take_woken().empty());
  rig.send(1, ask(kAdd, "c", 0));
  CHECK(rig.database.take_woken() == std::vector<ClientId>{0});
  CHECK(rig.take(0) == kZero);
  CHECK(!rig.database.wait_of(0));
}

TEST_CASE("each push wakes the longest waiter that is still there") {
  Rig rig(5);
  for (const ClientId id : {3, 0, 2, 1}) rig.send(id, ask(kWait, 1, "q"));
  rig.database.close(3);
  CHECK(rig.call(0, ask(kCancelWait)) == "\1");
  for (const ClientId id : {2, 1}) {
    rig.send(4, ask(kQueuePush, "q", "job"));
    CHECK(rig.database.take_woken() == std::vector<ClientId>{id});
    CHECK(rig.call(id, ask(kQueuePop, "q")) == kZero + wire(1) + wire("job"));
  }
}

TEST_CASE("a reply keeps the value that it was given") {
  Rig rig(2);
  const std::string large(1000, 'v');
  rig.send(0, ask(kSet, "a", large) + ask(kGet, "a"));
  CHECK(rig.call(1, ask(kAppend, "a", "+") + ask(kGet, "a")) == wire(large + "+"));
  CHECK(rig.take(0) == wire(large));
}

TEST_CASE("limits admit their own size and no more") {
  Rig rig(9, {.key = 3, .value = 4, .keys_per_request = 2, .keys = 3, .backlog = 16});
  rig.send(0, ask(kMultiSet, 2, "abc", "1234", "b", "") + ask(kQueuePush, "q", "") + ask(kSet, "b", "anew"));
  CHECK(rig.fault_of(1, ask(kGet, 4)) == Kind::kLongKey);
  CHECK(rig.fault_of(2, ask(kSet, "b", -1)) == Kind::kLargeValue);
  CHECK(rig.fault_of(3, ask(kAppend, "abc", "5")) == Kind::kLargeValue);
  CHECK(rig.fault_of(4, ask(kMultiSet, 3)) == Kind::kManyKeys);
  CHECK(rig.fault_of(5, ask(kMultiSet, 2, "b", "", "new", "")) == Kind::kFull);
  CHECK(rig.fault_of(6, ask(kAdd, "b", 1)) == Kind::kNotANumber);
  rig.send(7, std::string(3, static_cast<char>(kCountKeys)));
  CHECK(rig.fault_of(7, ask(kCountKeys)) == Kind::kBacklog);
  CHECK(rig.call(0, ask(kMultiGet, 2, "abc", "b")) == wire("1234") + wire("anew"));
}

TEST_CASE("a full store can be read and emptied") {
  Rig rig(4, {.memory = 100'000});
  rig.send(0, ask(kSet, "large", std::string(49'000, 'v')));
  CHECK(rig.fault_of(1, ask(kSet, "second", 60'000)) == Kind::kFull);  // Before the bytes come.
  std::string pushes;
  for (int count = 0; count < 1000; ++count) pushes += ask(kQueuePush, "q", "");
  CHECK(rig.fault_of(2, pushes) == Kind::kFull);
  CHECK(rig.call(0, ask(kGet, "large")).size() == 49'008);
  CHECK(rig.call(0, ask(kDelete, "large") + ask(kAdd, "n", 1)) == wire(1) + wire(1));
}

TEST_CASE("what is no request") {
  Rig rig(5, {}, "");
  CHECK(rig.fault_of(0, {"dlrun\0\1\0", 8}) == Kind::kOwnHello);
  CHECK(rig.fault_of(1, "dlrunner") == Kind::kOtherProtocol);
  CHECK(rig.fault_of(2, "PRI * HTTP/2.0") == Kind::kOtherProtocol);
  CHECK(rig.fault_of(3, kHello + "\23") == Kind::kUnknownOperation);
  CHECK(rig.fault_of(4, ask_old(kCountKeys) + ask_old(kPing)) == Kind::kUnknownOperation);
}

TEST_CASE("a second init_process_group is told from an extra client") {
  Rig rig(3);
  for (const ClientId id : {0, 1}) rig.send(id, ask(kAdd, "init/", 1) + ask(kSet, "/default_pg/0", "address"));
  rig.send(2, ask(kAdd, "init/", 1) + ask(kMultiSet, 3, "/own", "1", "/own", "2", "/default_pg/1", ""));
  CHECK(!rig.database.was_initialised_again());
  rig.send(2, ask(kSet, "/default_pg/0", "address"));
  CHECK(rig.database.was_initialised_again());
}

TEST_CASE("wherever connections break off, all memory comes back") {
  const std::string requests = kHello + ask(kSet, "a", std::string(600, '1')) + ask(kGet, "a") +
                               ask(kAppend, "a", "2") + ask(kWait, 2, "b", "c") + ask(kBarrier, "b", 3) +
                               ask(kQueuePush, "q", "job") + ask(kQueuePop, "q") + ask(kCompareSet, "c", "", "x") +
                               ask(kWait, 1, "never");
  unsigned seed = 1;
  for (int round = 0; round < 300; ++round) {
    Rig rig(4, {}, "");
    for (const ClientId id : {0, 1, 2}) {
      std::ignore = rig.database.receive(id, requests.substr(0, rand_r(&seed) % (2 * requests.size())));
    }
    for (const ClientId id : {0, 1, 2}) rig.database.close(id);
    rig.call(3, kHello + ask(kDelete, "a") + ask(kDelete, "b") + ask(kDelete, "c") + ask(kQueuePop, "q") +
                    ask(kQueuePop, "q") + ask(kQueuePop, "q"));
    CHECK(rig.database.memory_used() == 0);
  }
}

}  // namespace
}  // namespace dlrun::store
