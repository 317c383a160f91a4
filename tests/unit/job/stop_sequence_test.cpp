#include "job/stop_sequence.hpp"

#include <doctest/doctest.h>

#include <csignal>

namespace dlrun {

using Alive = StopSequence::Alive;
using Step = StopSequence::Step;

TEST_CASE("a stop is a signal, the grace period, SIGKILL, and a bounded wait") {
  StopSequence sequence(5 * kSecond);
  CHECK(sequence.advance(Alive::kNothing, 0) == Step::kWait);
  sequence.request(SIGTERM, 0);
  CHECK(sequence.advance(Alive::kRanks, 0) == Step::kSignalAll);
  CHECK(sequence.deadline() == 5 * kSecond);
  CHECK(sequence.advance(Alive::kRanks, kSecond) == Step::kWait);
  CHECK(sequence.advance(Alive::kLeftovers, 2 * kSecond) == Step::kTerminateLeftovers);
  CHECK(sequence.advance(Alive::kLeftovers, 5 * kSecond) == Step::kKillAll);
  CHECK(sequence.advance(Alive::kLeftovers, kHour) == Step::kGiveUp);
}

TEST_CASE("only SIGKILL overtakes a stop that is under way") {
  StopSequence sequence(kMinute);
  sequence.request(SIGINT, 0);
  sequence.request(SIGTERM, 10);
  CHECK(sequence.signal() == SIGINT);
  sequence.request(SIGKILL, 20);
  CHECK(sequence.advance(Alive::kRanks, 20) == Step::kKillAll);
  CHECK(sequence.advance(Alive::kNothing, 21) == Step::kDone);
}

TEST_CASE("what a successful job leaves gets a moment before its signal") {
  StopSequence sequence(kMinute);
  sequence.request(0, 0);
  CHECK(sequence.advance(Alive::kLeftovers, 0) == Step::kWait);
  CHECK(sequence.advance(Alive::kLeftovers, sequence.deadline().value_or(0)) == Step::kSignalAll);
  CHECK(sequence.signal() == SIGTERM);
}

}  // namespace dlrun
