#include "variables/limits.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace dlrun {
namespace {

constexpr std::uint64_t kDefaultDescriptors = 1024;
constexpr std::uint64_t kDefaultStack = 8U << 20U;

// Whether the user chose the value. Otherwise it is Linux's default, or the ceiling that keeps a login node free of
// heavy work, and would end the job on a node that is meant for such work.
bool is_chosen(const ResourceLimit& limit) {
  switch (limit.resource) {
    case RLIMIT_CORE:
      return true;
    case RLIMIT_NOFILE:
      return limit.soft != kDefaultDescriptors;
    case RLIMIT_STACK:
      return limit.soft != kDefaultStack;
    case RLIMIT_MEMLOCK:
      return false;  // RDMA fails without it, and nothing is gained by less.
    default:
      return limit.soft < limit.hard;
  }
}

std::uint64_t wanted_value(const ResourceLimit& users, const ResourceLimit& own, bool via_srun) {
  if (!via_srun) return is_chosen(users) ? users.soft : std::max(users.soft, own.soft);
  // Unless the site has turned that off, Slurm hands the login node's memlock to the job.
  const bool is_of_login_node = users.resource == RLIMIT_MEMLOCK && own.soft == users.soft;
  return is_of_login_node ? own.hard : own.soft;
}

}  // namespace

std::vector<ResourceLimit> worker_limits(const UserContext& user, const std::vector<ResourceLimit>& own) {
  std::vector<ResourceLimit> limits;
  for (const ResourceLimit& limit : own) {
    const auto users = std::ranges::find(user.limits, limit.resource, &ResourceLimit::resource);
    if (users == user.limits.end()) continue;
    const std::uint64_t soft = std::min(wanted_value(*users, limit, user.via_srun), limit.hard);
    if (soft != limit.soft) limits.push_back({limit.resource, soft, limit.hard});
  }
  return limits;
}

}  // namespace dlrun
