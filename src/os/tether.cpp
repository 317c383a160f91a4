#include "os/tether.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

namespace dlrun {

// Whichever end closes first makes the other readable, and that one's signal for input is SIGKILL. The kernel keeps
// the group itself as the owner, so a later one with the same number is safe.
Tether::Tether(pid_t leader) {
  std::array<int, 2> numbers{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, numbers.data()) != 0) return;
  ends_ = {Descriptor(numbers[0]), Descriptor(numbers[1])};
  if (numbers[1] > sysconf(_SC_OPEN_MAX) / 2) {  // The kernel gives the lowest that are free.
    ends_ = {};
    return;
  }
  for (const int end : numbers) {
    if (fcntl(end, F_SETOWN, -leader) == 0 && fcntl(end, F_SETSIG, SIGKILL) == 0) fcntl(end, F_SETFL, O_ASYNC);
  }
}

}  // namespace dlrun
