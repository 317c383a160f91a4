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
  has_framework_ |= name == "train";
  if (name == "step" && fields.size() == 4) on_step(fields[2], now);
  if (name == "counts" && fields.size() == 8 && !has_framework_) on_step(fields[7], now);  // Those of its optimizer.
}

void Timing::on_step(const std::string& step, Milliseconds now) {
  if (std::exchange(step_, step) == step || now < next_step_report_) return;
  if (!first_step_) first_step_ = now;
  next_step_report_ = now + std::clamp((now - *first_step_) / 30, kSecond, 10 * kSecond);
  context_.report(HookCall{kAgentItself, 0, {"at_step", step}});
}

}  // namespace dlrun
