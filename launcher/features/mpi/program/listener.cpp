#include "features/mpi/program/listener.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <vector>

#include "features/mpi/callers.hpp"
#include "os/spawn.hpp"

namespace dlrun::listener {
namespace {

// A waiting caller keeps the socket readable, so libpmix asks again at once.
constexpr useconds_t kPause = 200;

struct State {
  Descriptor listener;
  const Parent* parent = nullptr;
  std::atomic<int> swapped = -1;  // libpmix's number for the listener.
  std::atomic<bool> is_open = false;
  std::mutex mutex;
  std::vector<Descriptor> callers;
};

State& state() {
  static State instance;
  return instance;
}

bool swap_listener(int socket) {
  int family = 0;
  socklen_t size = sizeof family;
  getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &size);
  if (!state().listener || family == AF_UNIX || is_in_use()) return false;
  state().swapped = dup3(state().listener.get(), socket, O_CLOEXEC);
  return true;
}

int nobody() {
  errno = EAGAIN;
  return -1;
}

int let_in(int listener, sockaddr* address, socklen_t* size) {
  if (listener != state().swapped) return accept4(listener, address, size, 0);
  if (!state().is_open) {
    usleep(kPause);
    return nobody();
  }
  const int socket = accept4(listener, address, size, SOCK_CLOEXEC);
  if (socket < 0) return socket;
  const CallerVerdict verdict = judge_caller(socket);
  if (!verdict.remark.empty()) state().parent->send({"remark", verdict.remark});
  if (!verdict.is_admitted) {
    close(socket);
    return nobody();
  }
  const int yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  const std::lock_guard lock(state().mutex);
  state().callers.emplace_back(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  return socket;
}

}  // namespace

void install(Descriptor listener, const Parent& parent) {
  state().listener = std::move(listener);
  state().parent = &parent;
}

bool is_in_use() { return state().swapped >= 0; }
void open() { state().is_open = true; }
void shut() { state().is_open = false; }

void await_departures(Milliseconds limit) {
  const Milliseconds deadline = monotonic_now() + limit;
  const std::lock_guard lock(state().mutex);
  for (const Descriptor& caller : state().callers) {
    pollfd hangs_up{caller.get(), POLLRDHUP, 0};
    poll(&hangs_up, 1, static_cast<int>(std::max<Milliseconds>(deadline - monotonic_now(), 0)));
  }
}

}  // namespace dlrun::listener

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" [[gnu::visibility("default")]] int listen(int socket, int backlog) noexcept {
  return dlrun::listener::swap_listener(socket) ? 0 : static_cast<int>(syscall(SYS_listen, socket, backlog));
}

extern "C" [[gnu::visibility("default")]] int accept(int listener, sockaddr* address, socklen_t* size) {
  return dlrun::listener::let_in(listener, address, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
