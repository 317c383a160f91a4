#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/backend.hpp"
#include "client/process.hpp"

namespace dlrun::client {

Outcome<> check_payload(std::string_view data);
Outcome<> check_metric_name(std::string_view name);

// Owns open work. Dropping it aborts the work, except in a forked child, which must leave it to its parent.
class Handle {
 public:
  explicit Handle(std::unique_ptr<Work> work) : work_(std::move(work)) {}
  Handle(Handle&&) noexcept = default;
  ~Handle() { abort({}); }

  // These three only while it is open.
  const std::string& path() const { return work_->path; }
  Outcome<> set_metric(std::string_view name, double value);
  Outcome<> commit(std::string_view result = {}, Timeout timeout = {});

  void abort(std::string_view reason, int exit_status = 1) noexcept;

 private:
  // Empty if it is inherited or closed.
  std::unique_ptr<Work> take_work();

  std::unique_ptr<Work> work_;
  std::vector<Metric> metrics_;
  unsigned depth_ = fork_depth();
};

}  // namespace dlrun::client
