// What workers say to an agent: client frames, and the requests of TCPStore, PMI-1 and Horovod.

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "services/http.hpp"
#include "services/pmi.hpp"
#include "services/store_database.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

bool run_client_frames(std::string_view input) {
  if (const auto fields = decode_fields(input)) DLRUN_EXPECT(encode_fields(*fields) == input);
  std::string buffer;
  std::string taken;
  for (const auto piece : in_pieces(input)) {
    buffer += piece;
    auto frame = take_fields(buffer);
    for (; frame && *frame; frame = take_fields(buffer)) {
      DLRUN_EXPECT((*frame)->size() <= kMaxFieldCount && decode_fields(encode_fields(**frame)) == *frame);
      taken += encode_fields(**frame);
    }
    if (!frame) return refused(frame.error());
  }
  DLRUN_EXPECT(taken + buffer == input);
  return !taken.empty();
}

constexpr store::Limits kSmallStore{
    .key = 32, .value = 512, .keys_per_request = 8, .keys = 12, .memory = 4096, .backlog = 1024};

// The requests, and then any fault.
Strings read_requests(const std::vector<std::string_view>& pieces) {
  store::Budget budget{kSmallStore};
  Strings found;
  store::RequestReader reader(budget);
  for (auto piece : pieces) {
    while (!piece.empty()) {
      const auto read = reader.read(piece);
      if (!read) {
        found.push_back(read.error().reason);
        return found;
      }
      if (!*read) continue;
      const store::Request& request = **read;
      DLRUN_EXPECT(request.strings.size() <= 2 * kSmallStore.keys_per_request + 1);
      for (const auto& text : request.strings) DLRUN_EXPECT(text.size() <= kSmallStore.value);
      found.push_back(
          format("{} {} {}", static_cast<int>(request.operation), request.number, encode_fields(request.strings)));
    }
  }
  return found;
}

// Two clients send the same bytes in turns, so that they meet at keys and barriers. Only the first reads its replies.
bool run_store(std::string_view input) {
  DLRUN_EXPECT(read_requests({input}) == read_requests(in_pieces(input)));
  store::Database database(2, kSmallStore);
  std::vector<store::ClientId> clients{0, 1};
  for (const auto client : clients) database.open(client);
  if (input.size() % 2 == 1) database.open(2);  // The silent connection of an old PyTorch.
  for (const auto piece : in_pieces(input)) {
    std::erase_if(clients, [&](store::ClientId client) {
      const auto served = database.receive(client, piece);
      if (!served) {
        DLRUN_EXPECT(printable(served.error().reason) == served.error().reason);
        database.close(client);
      } else if (client == 0) {
        store::Replies& replies = database.replies_for(client);
        std::array<std::string_view, 1> first;
        while (replies.peek(first, piece.size()) > 0) replies.remove(first[0].size());
        DLRUN_EXPECT(replies.size() == 0 && replies.size_of_copies() == 0);
      }
      return !served;
    });
    DLRUN_EXPECT(database.memory_used() <= kSmallStore.memory + 4 * store::kAlwaysAffordable);
  }
  for (const auto client : clients) database.close(client);
  // With the clients gone, only the data is paid for.
  DLRUN_EXPECT(database.memory_used() <= 2 * input.size() * (1 + store::kOverhead));
  return !clients.empty();
}

std::string number(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
std::string sized(const std::string& text) { return number(text.size()) + text; }

Strings store_conversations() {
  using enum store::Operation;
  const auto ask = [](store::Operation operation, const std::string& rest = "") {
    return static_cast<char>(operation) + rest;
  };
  const std::string hello = ask(kValidate, "\xce\xf7\x85\x3c");
  const std::string key = sized("/k");
  const std::string value = sized("12");
  return {hello + ask(kPing, "ping") + ask(kSet, key + value) + ask(kAdd, key + number(5)) + ask(kGet, key) +
              ask(kAppend, key + value) + ask(kCompareSet, key + value + value) + ask(kDelete, key) + ask(kCountKeys),
          hello + ask(kWait, number(2) + key + value) + ask(kMultiSet, number(2) + key + value + value + key) +
              ask(kMultiGet, number(1) + key) + ask(kCheck, number(1) + key) + ask(kListKeys),
          hello + ask(kBarrier, value + number(2)) + ask(kWait, number(1) + key) + ask(kQueuePush, key + value) +
              ask(kQueueLength, key) + ask(kQueuePop, key) + ask(kCancelWait),
          // In the old dialect: a set, a get and a delete.
          '\0' + key + value + '\2' + key + '\10' + key};
}

std::optional<std::string> ask_for(KeySpace& space, std::string_view key) {
  return space.answer(PmiLine::parse(format("cmd=get key={}", key)).value_or(PmiLine()));
}

bool run_pmi(std::string_view input) {
  KeySpace here("space", {2, 2});
  KeySpace there("space", {2, 2});
  bool answered = false;
  std::string buffer(input);
  while (const auto text = take_line(buffer)) {
    const auto line = PmiLine::parse(*text);
    const auto answer = line ? here.answer(*line) : std::nullopt;
    if (!answer) continue;
    answered = true;
    DLRUN_EXPECT(answer->size() <= kMaxPmiLine && answer->find('\n') == answer->size() - 1 && PmiLine::parse(*answer));
    there.learn(here.take_news());
    if (line->command() != "put" || answer->find("rc=0") == std::string::npos) continue;
    const std::string found = format("cmd=get_result rc=0 msg=success value={}\n", (*line)["value"]);
    DLRUN_EXPECT(ask_for(here, (*line)["key"]) == found && ask_for(there, (*line)["key"]) == found);
  }
  return answered;
}

// Each request follows the body of the last.
bool run_http(std::string_view input) {
  constexpr std::size_t kCapacity = 2048;
  http::Scopes scopes(kCapacity);
  for (bool accepted = false;; accepted = true) {
    const auto parsed = http::parse_request(input);
    if (!parsed || !*parsed) return accepted;
    const http::Request& request = **parsed;
    const std::size_t size = request.body.data() + request.body.size() - input.data();
    DLRUN_EXPECT(size <= input.size() && size - request.body.size() <= http::kMaxHeadSize);
    for (const std::size_t cut : {size - 1, size / 2}) {
      const auto part = http::parse_request(input.substr(0, cut));
      DLRUN_EXPECT(part && !*part);
    }
    const auto answer = scopes.answer(request);
    DLRUN_EXPECT(answer.body.size() <= kCapacity);
    if (request.method == "PUT" && answer.status == http::Status::kOk) {
      DLRUN_EXPECT(scopes.answer({"GET", request.path}).body == request.body);
    }
    input.remove_prefix(size);
  }
}

}  // namespace

Targets service_targets() {
  return {
      {"client_frames",
       run_client_frames,
       {encode_fields({"barrier", "", "1"}) + encode_fields({}), encode_fields({"a"})}},
      {"store", run_store, store_conversations()},
      {"pmi",
       run_pmi,
       {"cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=get_appnum\ncmd=get_my_kvsname\n",
        "cmd=put kvsname=space key=a value=b c=d\ncmd=get key=a\ncmd=get_universe_size\ncmd=lookup_name\n"}},
      {"http",
       run_http,
       {"PUT /global/0 HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nabcGET /global/1 HTTP/1.1\r\n\r\n"
        "DELETE /global/0 HTTP/1.0\r\n\r\n",
        "GET /a/b HTTP/1.1\r\nAccept-Encoding: identity\r\n\r\n"}},
  };
}

}  // namespace dlrun::fuzz
