#include "variables/limits.hpp"

#include <doctest/doctest.h>
#include <sys/resource.h>

namespace dlrun {
namespace {

std::uint64_t soft_limit(ResourceLimit users, std::uint64_t own_soft, std::uint64_t own_hard) {
  const auto limits = worker_limits({.limits = {users}}, {{users.resource, own_soft, own_hard}});
  return limits.empty() ? own_soft : limits.front().soft;
}

TEST_CASE("Linux's defaults do not lower what a node has raised") {
  CHECK(soft_limit({RLIMIT_NOFILE, 1024, 4096}, 65536, 65536) == 65536);
  CHECK(soft_limit({RLIMIT_NOFILE, 4096, 4096}, 65536, 65536) == 4096);
  CHECK(soft_limit({RLIMIT_STACK, 8U << 20U, RLIM_INFINITY}, RLIM_INFINITY, RLIM_INFINITY) == RLIM_INFINITY);
  CHECK(soft_limit({RLIMIT_CORE, 0, 0}, RLIM_INFINITY, RLIM_INFINITY) == 0);
}

TEST_CASE("memlock is raised, and never lowered") {
  CHECK(soft_limit({RLIMIT_MEMLOCK, 64, RLIM_INFINITY}, 128, 256) == 128);
  CHECK(soft_limit({RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY}, 128, 256) == 256);
}

}  // namespace
}  // namespace dlrun
