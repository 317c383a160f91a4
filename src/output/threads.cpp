#include "output/threads.hpp"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <vector>

#include "os/spawn.hpp"

namespace dlrun {

std::thread start_quiet_thread(std::function<void()> work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  try {
    thread = std::thread(std::move(work));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller sees that it is not joinable.
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

void run_in_parallel(std::size_t count, std::size_t width, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&] {
    for (std::size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::thread> threads(std::max<std::size_t>(std::min(count, width), 1) - 1);
  for (auto& thread : threads) thread = start_quiet_thread(take_turns);
  take_turns();
  for (auto& thread : threads) {
    if (thread.joinable()) thread.join();
  }
}

Backoff::Backoff(Milliseconds limit) : deadline_(monotonic_now() + limit) {}

bool Backoff::wait() {
  constexpr Milliseconds kLongestPause = 200;
  const Milliseconds left = deadline_ - monotonic_now();
  if (left <= 0) return false;
  poll(nullptr, 0, static_cast<int>(std::min(pause_, left)));
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

}  // namespace dlrun
