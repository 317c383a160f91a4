#include "net/channel.hpp"

#include <doctest/doctest.h>

#include <vector>

namespace dlrun {
namespace {

constexpr std::uint64_t kId = 42;
using Frames = std::vector<std::string>;

std::string take_outgoing(Channel& channel) {
  std::string bytes(channel.outgoing());
  channel.mark_sent(bytes.size());
  return bytes;
}

// One byte at a time, so that every possible split is met.
Result<Frames> deliver(std::string_view bytes, Channel& channel) {
  Frames frames;
  for (const char byte : bytes) {
    channel.receive({&byte, 1});
    const auto frame = channel.next_frame();
    if (!frame) return frame.error();
    if (*frame) frames.emplace_back(**frame);
  }
  return frames;
}

struct Pair {
  Secret secret = make_secret();
  Channel caller{Channel::Role::kCaller, secret, kId};
  Channel callee{Channel::Role::kCallee, secret, kId};
  std::string said_by_caller;

  bool connect() {
    for (int turn = 0; turn < 2; ++turn) {
      const std::string bytes = take_outgoing(caller);
      said_by_caller += bytes;
      if (!deliver(bytes, callee) || !deliver(take_outgoing(callee), caller)) return false;
    }
    return caller.is_open() && callee.is_open();
  }
};

}  // namespace

TEST_CASE_FIXTURE(Pair, "frames cross in both directions and cannot be read on the way") {
  REQUIRE(connect());
  caller.send("TOKEN=", "hunter2");
  caller.send("", "");
  const std::string bytes = take_outgoing(caller);
  CHECK(bytes.find("hunter2") == std::string::npos);
  CHECK(*deliver(bytes, callee) == Frames{"TOKEN=hunter2", ""});
  callee.send("back", "");
  CHECK(*deliver(take_outgoing(callee), caller) == Frames{"back"});
}

TEST_CASE_FIXTURE(Pair, "another job's secret opens neither end") {
  callee = Channel(Channel::Role::kCallee, make_secret(), kId);
  CHECK_FALSE(connect());
  CHECK_FALSE(caller.is_open());
  CHECK_FALSE(deliver(std::string(sizeof(Secret), 'x'), callee));
}

TEST_CASE_FIXTURE(Pair, "another agent of the same job does not pass for the one that was called") {
  callee = Channel(Channel::Role::kCallee, secret, kId + 1);
  CHECK_FALSE(connect());
}

TEST_CASE_FIXTURE(Pair, "the two ends share a session, and one who stands between them with the secret has two") {
  Pair onward;
  onward.caller = Channel(Channel::Role::kCaller, secret, kId);
  onward.callee = Channel(Channel::Role::kCallee, secret, kId);
  REQUIRE((connect() && onward.connect()));
  CHECK(caller.session() == callee.session());
  CHECK(caller.session() != onward.callee.session());
}

TEST_CASE("only the holder of a key pair can agree with it, or open what is sealed for it") {
  const KeyPair launcher;
  const KeyPair agent;
  const KeyPair stranger;
  CHECK(launcher.agree(agent.public_key()) == agent.agree(launcher.public_key()));
  CHECK(launcher.agree(agent.public_key()) != stranger.agree(agent.public_key()));
  CHECK(launcher.agree(PublicKey()) != launcher.agree(PublicKey()));
  const Secret secret = make_secret();
  const std::string sealed = KeyPair::seal(secret, agent.public_key());
  CHECK(agent.unseal(sealed) == secret);
  CHECK_FALSE(stranger.unseal(sealed));
  CHECK_FALSE(agent.unseal(sealed.substr(1)));
}

TEST_CASE_FIXTURE(Pair, "a recorded handshake cannot be played again") {
  REQUIRE(connect());
  Channel second(Channel::Role::kCallee, secret, kId);
  CHECK_FALSE(deliver(said_by_caller, second));
}

TEST_CASE_FIXTURE(Pair, "the callee's own proof is worthless to a stranger") {
  REQUIRE(deliver(take_outgoing(caller), callee));
  const std::string answer = take_outgoing(callee);
  CHECK_FALSE(deliver(answer.substr(answer.size() - sizeof(Secret)), callee));
}

TEST_CASE_FIXTURE(Pair, "a frame that is changed, repeated or sent back is refused") {
  REQUIRE(connect());
  caller.send("stop", "");
  std::string frame = take_outgoing(caller);
  SUBCASE("changed") {
    frame[5] ^= 1;
    CHECK_FALSE(deliver(frame, callee));
  }
  SUBCASE("repeated") { CHECK_FALSE(deliver(frame + frame, callee)); }
  SUBCASE("sent back") { CHECK_FALSE(deliver(frame, caller)); }
  SUBCASE("too long") { CHECK_FALSE(deliver("\xff\xff\xff\xff", callee)); }
}

TEST_CASE_FIXTURE(Pair, "a channel that leaves bodies to its carrier encrypts all else, and notices a stray write") {
  REQUIRE(connect());
  callee.leave_bodies_to_carrier();
  const std::string filler(40, '-');
  callee.send("rank 3", filler + "loss");
  const std::string output = take_outgoing(callee);
  CHECK(output.find("loss") != std::string::npos);
  CHECK(output.find("rank 3") == std::string::npos);

  SUBCASE("other frames") {
    callee.send(filler + "hunter2", "");
    callee.send("", "short");
    const std::string bytes = take_outgoing(callee);
    CHECK(bytes.find("hunter2") == std::string::npos);
    CHECK(*deliver(output + bytes, caller) == Frames{"rank 3" + filler + "loss", filler + "hunter2", "short"});
  }
  SUBCASE("a stray write") {
    for (std::size_t place = 4; place < output.size() - 8; ++place) {
      Channel copy = caller;
      CHECK_FALSE(deliver(std::string(output).insert(place, "late\n"), copy));
    }
    CHECK_FALSE(deliver("late\n", caller));
  }
  SUBCASE("repeated") { CHECK_FALSE(deliver(output + output, caller)); }
  SUBCASE("a frame cannot be relabelled as one with a bare body") {
    callee.send("stop", "");
    std::string frame = take_outgoing(callee);
    frame[3] = output[3];
    REQUIRE(deliver(output, caller));
    CHECK_FALSE(deliver(frame, caller));
  }
}

}  // namespace dlrun
