#include "client/alarm.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include <cstdint>

namespace dlrun::client {

Alarm::Alarm() : timer_(must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "make a timer")) {}

void Alarm::ring_after(Milliseconds delay) const {
  const itimerspec time{.it_value = {delay / kSecond, delay % kSecond * 1'000'000 + 1}};  // Zero would disarm it.
  timerfd_settime(timer_.get(), 0, &time, nullptr);
}

bool Alarm::wait() const {
  std::uint64_t rings = 0;
  return read(timer_.get(), &rings, sizeof rings) > 0;
}

}  // namespace dlrun::client
