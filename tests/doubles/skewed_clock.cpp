// When preloaded, it puts the wall clock 90 s ahead. A time namespace cannot.
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

extern "C" [[gnu::visibility("default")]] int skewed(clockid_t clock, timespec* time) asm("clock_gettime");
int skewed(clockid_t clock, timespec* time) {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  if (clock == CLOCK_REALTIME) time->tv_sec += 90;
  return result;
}
