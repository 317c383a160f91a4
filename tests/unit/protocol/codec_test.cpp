#include "protocol/codec.hpp"

#include <doctest/doctest.h>

#include "net/announcement.hpp"
#include "net/secret.hpp"
#include "protocol/packing.hpp"
#include "protocol/terminal.hpp"
#include "protocol/version.hpp"

namespace dlrun {
namespace {

template <typename Content>
std::string frame_of(const Envelope<Content>& envelope) {
  const Encoded encoded = encode(envelope);
  return encoded.head + std::string(encoded.body);
}

template <typename Content, typename Kind>
Kind round_trip(const Kind& message) {
  const auto decoded = std::get<Envelope<Content>>(decode(frame_of<Content>({kEveryAgent, message})).value());
  CHECK(decoded.agent == kEveryAgent);
  return std::get<Kind>(decoded.message);
}

// The types of a value's fields, all the way down, as the codec sees them.
template <typename Value>
std::string shape_of(const Value& value) {
  if constexpr (packing::Scalar<Value>) {
    const char* sort = std::is_enum_v<Value> ? "enum" : std::is_floating_point_v<Value> ? "real" : "integer";
    return std::is_same_v<Value, bool> ? "bool" : sort + std::to_string(sizeof(Value));
  } else if constexpr (std::is_same_v<Value, std::string> || packing::Parsed<Value>) {
    return "text";
  } else if constexpr (std::is_same_v<Value, Environment>) {
    return "variables";
  } else if constexpr (packing::Optional<Value>) {
    return shape_of(typename Value::value_type()) + "?";
  } else if constexpr (packing::Variant<Value>) {
    return []<typename... Kinds>(const std::variant<Kinds...>&) {
      return "<" + ((shape_of(Kinds()) + "|") + ...) + ">";
    }(value);
  } else if constexpr (packing::List<Value>) {
    return shape_of(typename Value::value_type()) + "*";
  } else {
    std::string shape = "{";
    packing::with_fields(value, [&](const auto&... fields) { ((shape += shape_of(fields) + ","), ...); });
    return shape + "}";
  }
}

template <typename Message, typename Kind>
Kind repacked(const Kind& message) {
  std::string bytes;
  packing::pack(bytes, Message(message));
  packing::Reader reader(bytes);
  Message arrived;
  packing::unpack(reader, arrived);
  CHECK(reader.has_read_all());
  return std::get<Kind>(arrived);
}

}  // namespace

TEST_CASE("the messages have the fields that their protocol's number stands for") {
  // Never change a line. If this fails, raise kProtocol, and add a line with the digest that the failure shows.
  const std::map<int, std::string> digests{
      {12, "77f685df65"}, {13, "d6da54aaaa"}, {14, "5917f03db5"},
      {15, "c7ed0e9e7f"}, {16, "a53656f843"}, {17, "191800997d"},
  };
  const std::string digest = short_digest(shape_of(LinkMessage()) + shape_of(Order()) + shape_of(Report()));
  CHECK(digest == (digests.contains(kProtocol) ? digests.at(kProtocol) : "none yet"));
  CHECK(kProtocol >= digests.rbegin()->first);
}

TEST_CASE("the messages of terminal and head have the fields that their protocol's number stands for") {
  // As above.
  const std::map<int, std::string> digests{
      {12, "d5771999bb"}, {13, "d5771999bb"}, {14, "9e606b7292"},
      {15, "11919b8ef5"}, {16, "1699766ef6"}, {17, "1699766ef6"},
  };
  const std::string digest = short_digest(shape_of(TerminalMessage()) + shape_of(HeadMessage()));
  CHECK(digest == (digests.contains(kProtocol) ? digests.at(kProtocol) : "none yet"));
}

TEST_CASE("every message of a terminal arrives") {
  CHECK(repacked<TerminalMessage>(StopJob{15}).signal == 15);
  CHECK(repacked<TerminalMessage>(KillJob{1000}).timeout == 1000);
  CHECK_FALSE(repacked<TerminalMessage>(SuspendJob{false}).is_suspended);
  CHECK(repacked<TerminalMessage>(UserSignal{10}).number == 10);
  CHECK_NOTHROW(repacked<TerminalMessage>(ReaderGone{}));
  CHECK(repacked<TerminalMessage>(OutputTaken{kTerminalWindow}).bytes == kTerminalWindow);
  CHECK(repacked<TerminalMessage>(Input{"\xff\n"}).bytes == "\xff\n");
  CHECK(repacked<TerminalMessage>(Flushed{true}).is_cut_short);
}

TEST_CASE("every message of a head arrives") {
  CHECK(repacked<HeadMessage>(Output{3, Stream::kErr, "line\n"}).bytes == "line\n");
  CHECK(repacked<HeadMessage>(Notice{Verbosity::kVerbose, "detail"}).verbosity == Verbosity::kVerbose);
  const auto attempt = repacked<HeadMessage>(AttemptStarted{{.role = "trainer"}, {{{.host = "n1", .workers = 2}}, 2}});
  CHECK(attempt.torchrun.role == "trainer");
  CHECK(attempt.plan.node_of(1).host == "n1");
  CHECK_NOTHROW(repacked<HeadMessage>(InputWanted{}));
  CHECK(repacked<HeadMessage>(JobEnded{Error{"no", "try", 126}}).failure->status == 126);
  CHECK(std::get<Error>(repacked<HeadMessage>(FinalNotice{Error{"no", "try"}}).content).hint == "try");
  CHECK(repacked<HeadMessage>(Exit{130}).status == 130);
}

TEST_CASE("a job arrives byte for byte") {
  JobSpec job{.program = {"\xff", false, {"", "a\n\xc3"}}, .forwarded = {{"\xfe", "\x80="}}};
  job.streams = {.input_rank = std::nullopt, .shown_ranks = RankSet{{1, 3}}};
  const JobSpec arrived = round_trip<Order>(Prepare{job}).job;
  CHECK(arrived.program.name == job.program.name);
  CHECK(arrived.program.arguments == job.program.arguments);
  CHECK(arrived.forwarded == job.forwarded);
  CHECK_FALSE(arrived.streams.input_rank);
  CHECK(arrived.streams.shown_ranks->at(0).last == 3);
}

TEST_CASE("output and nested errors arrive") {
  const Output output = round_trip<Report>(Output{70000, Stream::kErr, std::string("\0\xff", 2)});
  CHECK(output.rank == 70000);
  CHECK(output.stream == Stream::kErr);
  CHECK(output.bytes == std::string("\0\xff", 2));
  CHECK(round_trip<Report>(Exited{.spawn_error = Error{"no", "try", 126}}).spawn_error->status == 126);
}

TEST_CASE("a frame that is cut short or of no known kind is refused") {
  const std::string frame =
      frame_of<Report>({3, Ready{{"0", "1"}, {{"eth0", "10.0.0.1", 8}}, {1, 2, {"::1"}}, {29500}}});
  for (std::size_t size = 0; size < frame.size(); ++size) CHECK_FALSE(decode(frame.substr(0, size)));
  CHECK_FALSE(decode("\xf0" + frame.substr(1)));
  CHECK_FALSE(decode(frame + '\0'));
}

TEST_CASE("numbers arrive whatever their size and sign") {
  for (const std::int64_t number : {INT64_MIN, -129L, -1L, 0L, 127L, 128L, INT64_MAX}) {
    CHECK(round_trip<LinkMessage>(Credit{number}).bytes == number);
  }
  CHECK(round_trip<Order>(PeerMessage{.to = kEveryNode}).to == kEveryNode);
}

TEST_CASE("a size that the frame cannot hold, or a number without end, is refused") {
  for (const Order& message : {Order(Input{}), Order(Reply{})}) {
    const std::string head = frame_of<Order>({0, message}).substr(0, 9);
    CHECK_FALSE(decode(head + "\xff\xff\xff\xff\x7f" + "abc"));
    CHECK_FALSE(decode(head + std::string(20, '\x80') + '\0'));
  }
}

TEST_CASE("an announcement is found amid chatter, and any release's can be told apart") {
  const auto own =
      decode_announcement("3: " + encode_announcement({.name = "n1", .index = 3, .contact = {9, 80, {"::1"}}}));
  REQUIRE(own);
  CHECK(own->index == 3);
  CHECK(own->contact.addresses == std::vector<std::string>{"::1"});
  CHECK(decode_announcement("dlrun-agent 999 9.0 n1 anything at all")->release == "9.0");
  CHECK_FALSE(decode_announcement("Welcome to dlrun-agent land"));
}

TEST_CASE("an introduction has a fixed size") {
  const Introduction introduction{KeyPair().public_key(), 1234};
  const std::string text = encode_introduction(introduction);
  CHECK(text.size() == Introduction::kEncodedSize);
  CHECK(decode_introduction(text)->head_key == introduction.head_key);
  CHECK_FALSE(decode_introduction("x" + text.substr(1)));
}

}  // namespace dlrun
