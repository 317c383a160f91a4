#include "variables/torchrun_logs.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "variables/placeholders.hpp"

namespace dlrun {

bool chooses(const StreamChoice& choice, int local_rank, Stream stream) {
  const int streams = local_rank < std::ssize(choice.by_local_rank) ? choice.by_local_rank[local_rank] : choice.of_all;
  return streams == 3 || streams == (stream == Stream::kOut ? 1 : 2);
}

bool chooses_any(const StreamChoice& choice) {
  const auto& each = choice.by_local_rank;
  return choice.of_all != 0 || std::any_of(each.begin(), each.end(), [](int streams) { return streams != 0; });
}

std::string line_prefix(const TorchrunOptions& options, const NodePlan& node, int local_rank) {
  if (options.logs.prefix_template.empty()) return format("[{}{}]:", options.role, local_rank);
  return fill_template(options.logs.prefix_template, {{"role_name", options.role},
                                                      {"local_rank", std::to_string(local_rank)},
                                                      {"rank", std::to_string(node.first_rank + local_rank)},
                                                      {"hostname", node.host}});
}

std::string attempt_folder(const std::string& directory, const JobSpec& job, const NodePlan& node, int attempt) {
  std::string run_id = job.torchrun.run_id.value_or("none");
  std::replace(run_id.begin(), run_id.end(), '/', '_');
  return format("{}/{}_{}-{}/attempt_{}", directory, run_id, job.id, node.node_rank, attempt);
}

std::string error_file_path(const RankContext& context) {
  const std::string& directory = context.job.torchrun.logs.directory;
  if (directory == kNoLogs) return {};
  if (!directory.empty())
    return format("{}/{}/error.json", attempt_folder(directory, context.job, context.node, context.world.attempt),
                  context.local_rank);
  if (!context.job.streams.log_directory.empty()) return log_path(context.job, context.rank(), "error.json");
  return context.scratch.empty() ? "" : context.scratch + "/error.json";
}

}  // namespace dlrun
