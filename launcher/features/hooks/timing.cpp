#include "features/hooks/timing.hpp"

#include <algorithm>

#include "os/spawn.hpp"

namespace dlrun {

void Timing::on_frame(int rank, Fields& fields) {
  const std::string& name = fields[0];
  const Milliseconds now = monotonic_now();
  if (name == "save" || name == "stage" || name == "append" || name == "backup") save_began_[rank] = now;
  if (name == "saved" && fields.size() == 5) {
    const auto began = save_began_.extract(rank);
    fields[4] = std::to_string(began && fields[4] == "1" ? now - began.mapped() : 0);
  }
  if (rank != 0) return;
  if (name == "training") context_.report(HookCall{kAgentItself, rank, fields});
  if (name == "step" && fields.size() == 4 && std::exchange(step_, fields[2]) != fields[2] &&
      now >= next_step_report_) {
    if (!first_step_) first_step_ = now;
    next_step_report_ = now + std::clamp((now - *first_step_) / 30, kSecond, 10 * kSecond);
    context_.report(HookCall{kAgentItself, rank, {"at_step", step_}});
  }
}

}  // namespace dlrun
