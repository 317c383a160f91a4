#include "terminal/labels.hpp"

#include <array>
#include <ctime>

#include "base/format.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {

LineMixer::Labeller make_labeller(OutputStyle style, AttemptStarted attempt) {
  if (!style.label && !style.tag && !chooses_any(attempt.torchrun.logs.tee)) return nullptr;
  return [style, options = std::move(attempt.torchrun), plan = std::move(attempt.plan)](int rank, Stream stream) {
    std::string label = style.label ? format("[{}] ", rank) : "";
    if (style.tag) label += format("[1,{}]<{}>:", rank, stream == Stream::kOut ? "stdout" : "stderr");
    if (rank >= plan.world_size || !chooses_any(options.logs.tee)) return label;  // An earlier attempt had more ranks.
    const NodePlan& node = plan.node_of(rank);
    const int local_rank = rank - node.first_rank;
    return chooses(options.logs.tee, local_rank, stream) ? label + line_prefix(options, node, local_rank) : label;
  };
}

std::string present_stamp() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm fields{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%FT%T", localtime_r(&now.tv_sec, &fields));
  return format("{}.{:03} ", std::string_view(text.data()), now.tv_nsec / 1'000'000);
}

}  // namespace dlrun
