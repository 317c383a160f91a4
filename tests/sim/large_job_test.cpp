#include "large_job.hpp"

#include <doctest/doctest.h>

#include "root.hpp"

namespace dlrun::sim {

TEST_CASE("ten times the nodes cost ten times the frames and bytes, and the launcher hears by branch") {
  for (const Ending ending : {Ending::kSuccess, Ending::kFailure}) {
    const Figures small = simulate_large_job(100, ending);
    const Figures large = simulate_large_job(1000, ending);
    CHECK(large.lines_shown == 1000 * Root::kWorkers);
    CHECK(large.released_ranks == 1000 * Root::kWorkers);
    const Outcome& outcome = large.conclusion.outcome;
    CHECK((ending == Ending::kSuccess ? !outcome.failure : outcome.cause.value().rank == large.culprit));

    for (const auto phase : {Figures::kLaunch, Figures::kOutput, Figures::kBarrier, Figures::kEnd}) {
      CAPTURE(phase);
      CHECK(large.traffic.at(phase).frames < 12 * small.traffic.at(phase).frames);
      CHECK(large.traffic.at(phase).bytes < 12 * small.traffic.at(phase).bytes);
    }
    CHECK(large.traffic[Figures::kBarrier].frames_at_root == 2 * large.branches);
    CHECK(large.traffic[Figures::kOutput].frames_to_root <= 5 * large.branches);
    CHECK(large.traffic[Figures::kEnd].frames_to_root <= 8 * large.branches);
  }
}

TEST_CASE("the head hears one sum of the counts from each branch in each round") {
  const Figures figures = simulate_large_job(200, Ending::kAfterTraining);
  const auto frames = figures.traffic[Figures::kEnd].frames_to_root;
  const auto rounds = kTrainingTime / kCountInterval;
  CHECK(frames >= rounds * figures.branches);
  CHECK(frames <= (rounds + 10) * figures.branches);
  CHECK(figures.stragglers == 0);
}

TEST_CASE("a job that is small enough has no node between the launcher and another") {
  const Traffic traffic = simulate_large_job(64, Ending::kSuccess).traffic[Figures::kWholeJob];
  CHECK(traffic.frames == traffic.frames_at_root);
}

}  // namespace dlrun::sim
