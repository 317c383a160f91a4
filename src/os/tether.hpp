#pragma once

#include <sys/types.h>

#include <array>

#include "os/descriptor.hpp"

namespace dlrun {

// Has the kernel kill a process group when this object ends, or this process does, even by SIGKILL. A death signal
// reaches only a child, and none of that child's own.
class Tether {
 public:
  // `leader` is a child that has not been reaped. Where descriptors are scarce, the group stays free.
  explicit Tether(pid_t leader);

 private:
  std::array<Descriptor, 2> ends_;
};

}  // namespace dlrun
