#include "os/heap.hpp"

#include <malloc.h>

#include "os/event_loop.hpp"

namespace dlrun {

#ifdef __GLIBC__

void tune_heap() {
  constexpr int kKeptFree = 2 << 20;
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, kKeptFree);
  mallopt(M_MMAP_THRESHOLD, kKeptFree);
}

void note_traffic(std::size_t bytes) {
  constexpr std::size_t kBurst = 16384;
  if (bytes < kBurst) return;
  static Timer& trim = *new Timer([] { malloc_trim(0); });
  if (!trim.is_running()) trim.start(kSecond);
}

#else

void tune_heap() {}
void note_traffic(std::size_t /*bytes*/) {}

#endif

}  // namespace dlrun
