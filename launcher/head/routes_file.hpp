#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launch/launch.hpp"
#include "os/background.hpp"

namespace dlrun {

// Leaves routes.json on the machine that has started a job over ssh, for when the head is no longer there.
class RoutesFile {
 public:
  RoutesFile(const Launch& launch, std::function<void(const std::string& text)> warn);

  // The first call counts. A job that may never need the file is not warned if it cannot be written.
  void write(bool is_for_detach);
  bool is_busy() const { return is_busy_; }

  // The job has ended here. It waits for a moment at most.
  void remove();

 private:
  struct Shared;

  const Launch& launch_;
  const std::function<void(const std::string&)> warn_;
  std::shared_ptr<Shared> shared_;
  bool is_busy_ = false;
  BackgroundTasks background_;
};

}  // namespace dlrun
