#include "cli/node_loads.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/sockets.hpp"
#include "wire/secret.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostNodes = 128;  // Each takes a descriptor.

}  // namespace

// The prefix is followed by NODE/GPUS/NONCE.
NodeLoads::NodeLoads(const Environment& environment)
    : prefix_(format("dlrun-load/{}/{}/", geteuid(),
                     short_digest(lookup(environment, "DLRUN_SHARE_GROUP").value_or("") + " " +
                                  lookup(environment, "SLURM_JOB_ID").value_or("")))),
      lock_(lock_abstract_address(prefix_ + "lock")) {
  for (const auto& address : list_abstract_addresses(prefix_)) {
    const auto fields = split(std::string_view(address).substr(prefix_.size()), '/');
    if (fields.size() == 3 && call_own_user(address))
      loads_[std::string(fields[0])] += parse_in_range(fields[1], 0, kMaxWorkersPerNode).value_or(0);
  }
}

void NodeLoads::prefer_free(std::vector<Host>& hosts, const Shape& shape) const {
  if (loads_.empty()) return;
  const int workers = shape.per_node().value_or(shape.workers.value_or(kMaxWorkersPerNode));
  std::ranges::stable_sort(hosts, {}, [&](const Host& host) {
    const auto found = loads_.find(short_digest(host.name));
    const int load = found == loads_.end() ? 0 : found->second;
    const std::int64_t gpus = host.gpu_count.value_or(0);
    return load + std::min(gpus, std::int64_t{workers} * shape.gpus_per_worker.value_or(1)) <= gpus ? 0 : load;
  });
}

void NodeLoads::add(const std::vector<Host>& hosts, const Shape& shape) const {
  static std::vector<Descriptor> held;
  const auto plan = make_plan(hosts, shape, std::vector<Grant>(hosts.size()));
  if (!plan || plan->nodes.size() > kMostNodes) return;
  for (const NodePlan& node : plan->nodes) {
    const int gpus =
        std::min(node.workers * shape.gpus_per_worker.value_or(1), hosts[node.agent].gpu_count.value_or(0));
    if (gpus == 0) continue;
    held.push_back(
        listen_on_abstract_address(format("{}{}/{}/{:x}", prefix_, short_digest(node.host), gpus, random_id())));
  }
}

}  // namespace dlrun
