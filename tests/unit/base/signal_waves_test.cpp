#include "base/signal_waves.hpp"

#include <doctest/doctest.h>

namespace dlrun {

TEST_CASE("a signal counts as often as its most signalled source was") {
  SignalWaves waves(0);
  for (const int source : {1, 2, 3, 2, 1}) waves.note(10, source, 5000);
  CHECK(waves.take_due(5000).size() == 2);
  waves.note(10, 4, 9000);
  CHECK(waves.take_due(9000).size() == 1);
}

}  // namespace dlrun
