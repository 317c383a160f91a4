#include "cli/plan_view.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/gpus.hpp"

namespace dlrun {
namespace {

using Row = std::array<std::string, 6>;

std::string align(const std::vector<Row>& rows) {
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), row.at(column).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      text += format("{:{}}  ", row.at(column), widths.at(column));
    }
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace

Result<Plan> foresee_plan(const Launch& launch) {
  const auto& settings = launch.settings;
  const bool one_mask = settings.job.overrides.contains(kGpuMaskVariable);
  const auto gpus = granted_gpus(one_mask ? settings.job.overrides : current_environment());
  std::vector<Grant> grants;
  grants.reserve(launch.ways.size());
  for (const Via way : launch.ways) grants.push_back(way == Via::kLocal || one_mask ? Grant(gpus) : std::nullopt);
  return make_plan(settings.hosts, settings.shape, grants);
}

std::string plan_as_table(const Launch& launch, const Plan& plan) {
  std::vector<Row> rows{{"RANK", "LOCAL", "NODE", "HOST", "VIA", "GPU"}};
  bool unknowns = false;
  for (const auto& node : plan.nodes) {
    unknowns |= !node.gpus;
    for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
      rows.push_back({std::to_string(node.first_rank + local_rank), std::to_string(local_rank),
                      std::to_string(node.node_rank), node.host.empty() ? "?" : node.host,
                      name_of(launch.ways[node.agent]),
                      node.gpus ? printable(node.gpu_of(local_rank).value_or("-")) : "?"});
    }
  }
  std::string text = format("{} on {} (source: {})\n{}", count_of(plan.world_size, "worker"),
                            count_of(std::ssize(plan.nodes), "node"), launch.source, align(rows));
  if (const OutputOptions& output = launch.settings.job.output; !output.directory.empty()) {
    text += format("Output: {}{}, written by rank {}\n", printable(output.directory),
                   output.per_node ? " on each node" : "", output.writer_rank);
  }
  if (unknowns) text += "?: known only once the node is reached\n";
  if (plan.provisional) text += "A node that turns out to have GPUs gets one worker per GPU, up to its slots.\n";
  return text;
}

}  // namespace dlrun
