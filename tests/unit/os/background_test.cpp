#include "os/background.hpp"

#include <doctest/doctest.h>

#include <future>

#include "os/event_loop.hpp"

namespace dlrun {

TEST_CASE("cancelled work lets go of its owner at once, and its result is never delivered") {
  std::promise<void> may_finish;
  std::promise<void> has_finished;
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  std::vector<int> results;

  // The thread drops its work, and so this, only after it has posted the result.
  std::shared_ptr<void> on_end(&has_finished, [](std::promise<void>* promise) { promise->set_value(); });
  BackgroundTasks tasks;
  tasks.run(
      [stall = may_finish.get_future().share(), end = std::move(on_end)] {
        stall.wait();
        return 1;
      },
      [&results, kept = std::move(owner)](int result) { results.push_back(result); });
  CHECK_FALSE(watched.expired());
  tasks.cancel();
  CHECK(watched.expired());

  may_finish.set_value();
  has_finished.get_future().wait();
  tasks.run([] { return 2; },
            [&results](int result) {
              results.push_back(result);
              stop_event_loop();
            });
  run_event_loop();
  CHECK(results == std::vector{2});
}

}  // namespace dlrun
