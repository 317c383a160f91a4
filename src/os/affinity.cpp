#include "os/affinity.hpp"

#include <linux/mempolicy.h>

#include <algorithm>
#include <climits>

#include "os/system_call.hpp"

namespace dlrun {
namespace {

using Bits = std::vector<unsigned long>;

constexpr std::size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
constexpr std::size_t kMostCpus = 16384;  // Above the largest kernel configuration; cpu_set_t ends at 1024.

Bits bits_of(const std::vector<int>& numbers) {
  Bits bits;
  for (const int number : numbers) {
    if (number < 0) continue;
    bits.resize(std::max(bits.size(), number / kWordBits + 1));
    bits[number / kWordBits] |= 1UL << (number % kWordBits);
  }
  return bits;
}

}  // namespace

std::vector<int> own_cpus() {
  Bits bits(kMostCpus / kWordBits);
  const long bytes = system_call(SYS_sched_getaffinity, 0, kMostCpus / CHAR_BIT, bits.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < bytes * CHAR_BIT; ++cpu) {
    if (((bits[cpu / kWordBits] >> (cpu % kWordBits)) & 1U) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

Affinity::Affinity(const std::vector<int>& cpus, int memory_node)
    : cpus_(bits_of(cpus)), nodes_(bits_of({memory_node})) {}

void Affinity::apply() const {
  if (!cpus_.empty()) system_call(SYS_sched_setaffinity, 0, cpus_.size() * sizeof(unsigned long), cpus_.data());
  int policy = MPOL_DEFAULT;
  if (nodes_.empty() || system_call(SYS_get_mempolicy, &policy) != 0 || policy != MPOL_DEFAULT) return;
  const std::size_t bits = nodes_.size() * kWordBits + 1;  // The kernel drops one.
  system_call(SYS_set_mempolicy, MPOL_PREFERRED, nodes_.data(), bits);
}

}  // namespace dlrun
