// Tests the addresses that the workers' libraries would use, whoever has chosen them.

#include <algorithm>

#include "agent/library_network.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "os/interfaces.hpp"
#include "variables/network.hpp"

namespace dlrun {
namespace {

void judge(const char* variable, const Environment& settings, const std::vector<Interface>& used, const NodePlan& node,
           bool is_fatal, Examined& answer) {
  const std::string setting = format("{}={}", variable, printable(settings.at(variable)));
  const std::string advice = format("unset it{}, and dlrun chooses on each node",
                                    std::string_view(variable) == kNcclInterfaces ? ", also in nccl.conf" : "");
  if (used.empty()) {
    answer.complaints.push_back(
        {Subject::kNetwork, {setting + " names no interface of the node that has an address", advice}, is_fatal});
  }
  for (const Interface& it : used) {
    if (std::ranges::count(node.reachability.unreached, it.address) == 0) continue;
    const std::string text = format("{} selects {}, which not every node reaches", setting, printable(it.name));
    return answer.complaints.push_back({Subject::kNetwork, {text, advice}, is_fatal});
  }
}

}  // namespace

Examined examine_network(const JobSpec& job, const NodePlan& node) {
  const Command worker{.environment = current_environment(), .directory = job.directory};
  Examined answer;
  for (auto& fault : choose_library_network(node, worker, job.simulated).faults)
    answer.complaints.push_back({Subject::kNetwork, std::move(fault)});

  const auto addresses = list_all_addresses();
  const Environment settings = read_nccl_settings(worker);
  for (const char* variable : {kGlooInterfaces, kTensorPipeInterface}) {
    if (const auto names = lookup(worker.environment, variable))
      judge(variable, settings, addresses_named(*names, addresses), node, true, answer);
  }
  const bool has_gpus = node.gpus && !node.gpus->ids.empty();
  if (lookup(settings, kNcclInterfaces))
    judge(kNcclInterfaces, settings, nccl_choice(settings, addresses), node, has_gpus, answer);
  return answer;
}

}  // namespace dlrun
