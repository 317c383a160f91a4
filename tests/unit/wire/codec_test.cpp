#include "wire/codec.hpp"

#include <doctest/doctest.h>

#include "wire/announcement.hpp"
#include "wire/secret.hpp"

namespace dlrun {
namespace {

std::string frame_of(const Envelope& envelope) {
  const Encoded encoded = encode(envelope);
  return encoded.head + std::string(encoded.body);
}

template <typename Kind>
Kind round_trip(const Kind& message) {
  const auto decoded = decode(frame_of({kEveryAgent, message}));
  REQUIRE(decoded);
  CHECK(decoded->agent == kEveryAgent);
  return std::get<Kind>(decoded->message);
}

}  // namespace

TEST_CASE("a job arrives byte for byte") {
  JobSpec job{.program = {"\xff", false, {"", "a\n\xc3"}}, .forwarded = {{"\xfe", "\x80="}}};
  job.streams = {.input_rank = std::nullopt, .shown_ranks = RankSet{{1, 3}}};
  const JobSpec arrived = round_trip(Prepare{job}).job;
  CHECK(arrived.program.name == job.program.name);
  CHECK(arrived.program.arguments == job.program.arguments);
  CHECK(arrived.forwarded == job.forwarded);
  CHECK_FALSE(arrived.streams.input_rank);
  CHECK(arrived.streams.shown_ranks->at(0).last == 3);
}

TEST_CASE("output and nested errors arrive") {
  const Output output = round_trip(Output{70000, Stream::kErr, std::string("\0\xff", 2)});
  CHECK(output.rank == 70000);
  CHECK(output.stream == Stream::kErr);
  CHECK(output.bytes == std::string("\0\xff", 2));
  CHECK(round_trip(Exited{.spawn_error = Error{"no", "try", 126}}).spawn_error->status == 126);
}

TEST_CASE("a frame that is cut short or of no known kind is refused") {
  const std::string frame = frame_of({3, Ready{{"0", "1"}, {{"eth0", "10.0.0.1", 8}}, {1, 2, {"::1"}}, {29500}}});
  for (std::size_t size = 0; size < frame.size(); ++size) CHECK_FALSE(decode(frame.substr(0, size)));
  CHECK_FALSE(decode("\xf0" + frame.substr(1)));
  CHECK_FALSE(decode(frame + '\0'));
}

TEST_CASE("numbers arrive whatever their size and sign") {
  for (const std::int64_t number : {INT64_MIN, -129L, -1L, 0L, 127L, 128L, INT64_MAX}) {
    CHECK(round_trip(Credit{number}).bytes == number);
  }
  CHECK(round_trip(Relay{.to = kEveryNode}).to == kEveryNode);
}

TEST_CASE("a size that the frame cannot hold, or a number without end, is refused") {
  for (const Message& message : {Message(Input{}), Message(Reply{})}) {
    const std::string head = frame_of({0, message}).substr(0, 9);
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

TEST_CASE("a bootstrap has a fixed size") {
  const Bootstrap bootstrap{KeyPair().public_key(), 1234};
  const std::string text = encode_bootstrap(bootstrap);
  CHECK(text.size() == Bootstrap::kEncodedSize);
  CHECK(decode_bootstrap(text)->launcher == bootstrap.launcher);
  CHECK_FALSE(decode_bootstrap("x" + text.substr(1)));
}

}  // namespace dlrun
