#include "node/stop_sequence.hpp"

#include <doctest/doctest.h>

#include <csignal>

namespace dlrun {

using Alive = StopSequence::Alive;
using Step = StopSequence::Step;

TEST_CASE("a stop is a signal, the grace period, SIGKILL, and a bounded wait") {
  StopSequence sequence(5 * kSecond);
  CHECK(sequence.advance(Alive::kNothing, 0) == Step::kWait);
  sequence.request(SIGTERM, 0);
  CHECK(sequence.advance(Alive::kRanks, 0) == Step::kSignalSessions);
  CHECK(sequence.deadline() == 5 * kSecond);
  CHECK(sequence.advance(Alive::kRanks, kSecond) == Step::kWait);
  CHECK(sequence.advance(Alive::kLeftovers, 2 * kSecond) == Step::kTerminateLeftovers);
  CHECK(sequence.advance(Alive::kLeftovers, 5 * kSecond) == Step::kKillSessions);
  CHECK(sequence.advance(Alive::kLeftovers, 10 * kSecond) == Step::kKillAll);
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

TEST_CASE("detached processes get time to tidy up after ranks that were killed") {
  StopSequence sequence(5 * kSecond);
  sequence.request(SIGTERM, 0);
  CHECK(sequence.advance(Alive::kRanks, 5 * kSecond) == Step::kKillSessions);
  CHECK(sequence.advance(Alive::kDetached, 6 * kSecond) == Step::kWait);
  CHECK(sequence.deadline() == 9 * kSecond);
  CHECK(sequence.advance(Alive::kDetached, 9 * kSecond) == Step::kTerminateDetached);
  CHECK(sequence.advance(Alive::kDetached, 10 * kSecond) == Step::kKillAll);
}

TEST_CASE("detached processes get the rest of the grace period") {
  StopSequence sequence(kMinute);
  sequence.request(0, 0);
  CHECK(sequence.advance(Alive::kDetached, 0) == Step::kWait);
  CHECK(sequence.advance(Alive::kDetached, kMinute - 1) == Step::kTerminateDetached);
  sequence.request(SIGKILL, kMinute - 1);
  CHECK(sequence.advance(Alive::kDetached, kMinute - 1) == Step::kKillAll);
}

TEST_CASE("a stop without a signal of its own waits a moment for Slurm's") {
  StopSequence sequence(kMinute);
  sequence.request(0, 0);
  CHECK(sequence.advance(Alive::kLeftovers, 0) == Step::kWait);
  CHECK(sequence.advance(Alive::kLeftovers, sequence.deadline().value_or(0)) == Step::kSignalSessions);
  CHECK(sequence.signal() == SIGTERM);
}

}  // namespace dlrun
