#include "services/store_database.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::store {
namespace {

constexpr std::uint8_t kReady = 0;
constexpr std::uint8_t kNotReady = 1;
constexpr std::uint8_t kCancelled = 1;

// A client that knows the world's size adds 1 to this when it connects.
constexpr std::string_view kArrivalsKey = "init/";
constexpr std::string_view kDefaultGroupPrefix = "/default_pg/";

bool stores_data(Operation operation) {
  using enum Operation;
  return operation == kSet || operation == kCompareSet || operation == kAdd || operation == kAppend ||
         operation == kMultiSet || operation == kQueuePush || operation == kBarrier;
}

// As lenient as PyTorch's server: white space before the number and anything after it are ignored.
std::optional<std::int64_t> parse_counter(const std::string& text) {
  constexpr std::size_t kLongest = 256;
  const std::string head = text.substr(0, kLongest);
  char* end = nullptr;
  errno = 0;
  const std::int64_t number = std::strtoll(head.c_str(), &end, 10);
  if (end == head.c_str() || errno != 0) return std::nullopt;
  return number;
}

}  // namespace

void Database::open(ClientId id) {
  clients_.emplace(id, Client{id, RequestReader(budget_), Replies(budget_), Charge(budget_)});
  ++silent_clients_;
  settle_old_deletes();
}

void Database::close(ClientId id) {
  Client& client = clients_.at(id);
  end_wait(client);
  if (!client.reader.has_begun()) --silent_clients_;
  maybe_deleting_.erase(id);
  clients_.erase(id);
}

Result<Done, Fault> Database::receive(ClientId id, std::string_view bytes) {
  Client& client = clients_.at(id);
  if (!client.reader.has_begun() && !bytes.empty()) --silent_clients_;
  maybe_deleting_.erase(id);
  while (!bytes.empty()) {
    auto request = client.reader.read(bytes);
    if (!request) return request.error();
    if (!*request) break;
    if (auto room = check_room(client, **request); !room) return room;
    if (auto served = serve(client, std::move(**request)); !served) return served;
    if (client.replies.size_of_copies() > kAlwaysAffordable && budget_.is_exceeded()) {
      return store_full(budget_.limits.memory);
    }
  }
  if (client.reader.may_hold_old_delete()) {
    maybe_deleting_.insert(id);
    settle_old_deletes();
  }
  return Done{};
}

std::optional<Wait> Database::wait_of(ClientId id) const {
  const Client& client = clients_.at(id);
  for (const auto& waiter : client.awaited) {
    if (waiter != waiters_.end()) return Wait{waiter->first, client.at_barrier};
  }
  return std::nullopt;
}

// Two signs must agree. PyTorch 2.1 sends an append's key together with the length of its value, and every client of
// 1.13 and 2.0 opens a second connection on which it says nothing.
void Database::settle_old_deletes() {
  if (silent_clients_ == 0) return;
  for (const ClientId id : std::exchange(maybe_deleting_, {})) {
    Client& client = clients_.at(id);
    if (serve(client, client.reader.take_old_delete())) woken_.push_back(id);
  }
}

Result<Done, Fault> Database::check_room(const Client& client, const Request& request) const {
  const Limits& limits = budget_.limits;
  if (client.replies.size() > limits.backlog) {
    return Fault{Fault::Kind::kBacklog,
                 format("it went on asking while more than {} of replies were unread", describe_size(limits.backlog))};
  }
  if (!stores_data(request.operation)) return Done{};
  if (budget_.is_exceeded()) return store_full(limits.memory);
  std::size_t keys = values_.size() + queues_.size();
  if (keys + request.strings.size() <= limits.keys) return Done{};
  const std::size_t stride = request.operation == Operation::kMultiSet ? 2 : request.strings.size();
  for (std::size_t index = 0; index < request.strings.size(); index += stride)
    keys += has(request.strings[index]) ? 0 : 1;
  if (keys <= limits.keys) return Done{};
  return Fault{Fault::Kind::kFull, format("the store would hold more than its limit of {} keys", limits.keys)};
}

Result<Done, Fault> Database::serve(Client& client, Request request) {
  std::vector<std::string>& strings = request.strings;
  Replies& replies = client.replies;
  const auto is_present = [this](const std::string& key) { return has(key); };
  switch (request.operation) {
    case Operation::kValidate:
      break;
    case Operation::kPing:
      replies.add_integer(static_cast<std::uint32_t>(request.number));
      break;
    case Operation::kSet:
    case Operation::kMultiSet:
      for (std::size_t index = 0; index < strings.size(); index += 2)
        set(client, strings[index], std::move(strings[index + 1]));
      break;
    case Operation::kGet:
    case Operation::kMultiGet:
      for (const auto& key : strings) get(client, key);
      break;
    case Operation::kCompareSet:
      compare_set(client, strings[0], strings[1], std::move(strings[2]));
      break;
    case Operation::kAppend:
      return append(strings[0], strings[1]);
    case Operation::kAdd: {
      const auto total = add(strings[0], request.number);
      if (!total) return total.error();
      client.is_surplus |= strings[0] == kArrivalsKey && *total > world_size_;
      wake(strings[0]);
      replies.add_integer(*total);
      break;
    }
    case Operation::kDelete:
      replies.add_integer<std::uint64_t>(values_.erase(strings[0]));
      break;
    case Operation::kCountKeys:
      replies.add_integer<std::uint64_t>(values_.size());
      break;
    case Operation::kListKeys:
      replies.add_integer<std::uint64_t>(values_.size());
      for (const auto& entry : values_) replies.add_string(entry.first);
      break;
    case Operation::kCheck:
      replies.add_integer(std::all_of(strings.begin(), strings.end(), is_present) ? kReady : kNotReady);
      break;
    case Operation::kWait:
      std::erase_if(strings, is_present);
      begin_wait(client, std::move(request));
      break;
    case Operation::kBarrier: {
      const auto arrived = add(strings[0], 1);
      if (!arrived) return arrived.error();
      if (*arrived >= request.number) {
        wake(strings[0]);
        strings.clear();
      }
      begin_wait(client, std::move(request));
      break;
    }
    case Operation::kCancelWait:
      end_wait(client);
      replies.add_integer(kCancelled);
      break;
    case Operation::kQueuePush:
      queues_[strings[0]].push_back(make_value(strings[0], std::move(strings[1])));
      wake(strings[0], 1);
      break;
    case Operation::kQueuePop:
      pop(client, strings[0]);
      break;
    case Operation::kQueueLength:
      replies.add_integer(queue_length(strings[0]));
      break;
  }
  return Done{};
}

// A value pays for its key too.
std::shared_ptr<Value> Database::make_value(const std::string& key, std::string bytes) {
  Charge charge(budget_, key.size() + bytes.size() + 2 * kOverhead);
  return std::make_shared<Value>(Value{std::move(bytes), std::move(charge)});
}

void Database::set(const Client& client, const std::string& key, std::string bytes) {
  std::shared_ptr<Value>& value = values_[key];
  initialised_again_ |= client.is_surplus && value && key.find(kDefaultGroupPrefix) != std::string::npos;
  value = make_value(key, std::move(bytes));
  wake(key);
}

void Database::get(Client& client, const std::string& key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return client.replies.add_string("");
  client.replies.add_value(found->second);
}

void Database::compare_set(Client& client, const std::string& key, const std::string& expected, std::string desired) {
  const auto found = values_.find(key);
  if (found == values_.end() && !expected.empty()) return client.replies.add_string(expected);
  if (found == values_.end() || found->second->bytes == expected) {
    values_[key] = make_value(key, std::move(desired));
    wake(key);
  }
  get(client, key);
}

Result<Done, Fault> Database::append(const std::string& key, std::string_view bytes) {
  std::shared_ptr<Value>& value = values_[key];
  if (!value) value = make_value(key, "");
  const std::size_t size = value->bytes.size() + bytes.size();
  if (size > budget_.limits.value) return value_too_large(key, size, budget_.limits.value);
  if (value.use_count() > 1) value = make_value(key, value->bytes);  // A reply still carries the old one.
  value->bytes += bytes;
  value->charge.add(bytes.size());
  wake(key);
  return Done{};
}

Result<std::int64_t, Fault> Database::add(const std::string& key, std::int64_t amount) {
  std::shared_ptr<Value>& value = values_[key];
  const auto held = value ? parse_counter(value->bytes) : 0;
  if (!held) {
    return Fault{Fault::Kind::kNotANumber, format("it added to {}, whose value is not a number", quote(key))};
  }
  const auto total = static_cast<std::int64_t>(static_cast<std::uint64_t>(*held) + static_cast<std::uint64_t>(amount));
  value = make_value(key, std::to_string(total));
  return total;
}

void Database::pop(Client& client, const std::string& key) {
  client.replies.add_integer(queue_length(key));
  const auto queue = queues_.find(key);
  if (queue == queues_.end()) return;
  client.replies.add_value(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) queues_.erase(queue);
}

std::int64_t Database::queue_length(const std::string& key) const {
  const auto queue = queues_.find(key);
  return queue == queues_.end() ? 0 : std::ssize(queue->second);
}

// Waits for all of the request's strings. PyTorch before 2.1 gives up on a wait without cancelling it.
void Database::begin_wait(Client& client, Request request) {
  end_wait(client);
  if (request.strings.empty()) return client.replies.add_integer(kReady);
  for (auto& key : request.strings) {
    client.awaited.push_back(waiters_.emplace(std::move(key), Waiter{&client, client.missing++}));
  }
  client.at_barrier = request.operation == Operation::kBarrier;
  client.wait_charge = std::move(request.charge);
}

void Database::end_wait(Client& client) {
  for (const auto& waiter : std::exchange(client.awaited, {})) {
    if (waiter != waiters_.end()) waiters_.erase(waiter);
  }
  client.missing = 0;
  client.wait_charge = Charge(budget_);
}

// Tells those who wait for the key that it has come, until `most` of them have all that they waited for.
void Database::wake(const std::string& key, std::size_t most) {
  for (auto waiter = waiters_.lower_bound(key); most > 0 && waiter != waiters_.end() && waiter->first == key;) {
    Client& client = *waiter->second.client;
    client.awaited[waiter->second.slot] = waiters_.end();
    waiter = waiters_.erase(waiter);
    if (--client.missing > 0) continue;
    end_wait(client);
    client.replies.add_integer(kReady);
    woken_.push_back(client.id);
    --most;
  }
}

}  // namespace dlrun::store
