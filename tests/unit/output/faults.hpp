#pragma once

// Makes the system calls that change files fail, or be the last of their process.

#include <functional>
#include <string>
#include <string_view>

namespace dlrun {

// While it lives, `decide` sees each call with its path, one at a time, and returns 0 or the errno value to fail with.
class Faults {
 public:
  using Decide = std::function<int(std::string_view call, const std::string& path)>;
  explicit Faults(Decide decide);
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults();
};

// Runs `work` in a child, and returns its wait status.
int in_child(const std::function<int()>& work);

// Runs `work` in a child that gets SIGKILL before its call number `call`. False if it finished first.
bool killed_at(int call, const std::function<void()>& work, const Faults::Decide& others = {});

// Runs `work` with its call number `call` failing. False if it made fewer calls.
bool failing_at(int call, int failure, const std::function<void()>& work, const Faults::Decide& others = {});

}  // namespace dlrun
