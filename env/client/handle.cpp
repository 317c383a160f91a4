#include "client/handle.hpp"

#include <exception>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::client {
namespace {

constexpr std::size_t kLongestReason = 4096;

}  // namespace

Outcome<> check_payload(std::string_view data) {
  if (data.size() <= kMaxPayloadSize) return Done{};
  return Failure{
      DLRUN_ERROR_USAGE,
      format("the data is larger than {} MiB\nhint: publish it as a file, and pass its name", kMaxPayloadSize >> 20U)};
}

Outcome<> check_metric_name(std::string_view name) {
  if (!name.empty() && printable(name) == name) return Done{};
  return Failure{DLRUN_ERROR_USAGE, format("a metric's name must be printable UTF-8, not {}", quote(name))};
}

Outcome<> Handle::set_metric(std::string_view name, double value) {
  if (auto checked = check_metric_name(name); !checked) return checked;
  std::erase_if(metrics_, [&](const Metric& metric) { return metric.name == name; });
  metrics_.push_back({std::string(name), value});
  return Done{};
}

Outcome<> Handle::commit(std::string_view result, Timeout timeout) {
  if (auto checked = check_payload(result); !checked) {
    abort("its result is too large");
    return checked;
  }
  const auto work = take_work();
  if (!work) return Failure{DLRUN_ERROR_USAGE, "a forked child cannot commit what its parent began"};
  return work->commit({result, std::move(metrics_), timeout});
}

void Handle::abort(std::string_view reason, int exit_status) noexcept {
  const auto work = take_work();
  if (!work) return;
  if (reason.empty()) reason = "it was given up without a commit";
  try {
    work->abort(std::string(reason.substr(0, kLongestReason)),
                exit_status >= 1 && exit_status <= 255 ? exit_status : 1);
  } catch (const std::exception&) {
    // Out of memory. Destroying the work still closes its connection or lets go of its claim.
  }
}

std::unique_ptr<Work> Handle::take_work() {
  // Leaked on purpose: its destructor would give up the parent's claim, and join a thread that is not here.
  if (depth_ != fork_depth()) static_cast<void>(work_.release());
  return std::move(work_);
}

}  // namespace dlrun::client
