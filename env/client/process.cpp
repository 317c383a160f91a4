#include "client/process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <vector>

#include "os/descriptor.hpp"
#include "os/own_lines.hpp"

namespace dlrun::client {
namespace {

constinit std::mutex process_mutex;
constinit unsigned depth = 0;
constinit std::vector<int>* open_sockets = nullptr;  // Never freed, since threads may outlast exit's destructors.

void enter_child() {
  ++depth;
  if (open_sockets) {
    for (const int socket : *open_sockets) close(socket);
    open_sockets->clear();
  }
  process_mutex.unlock();
}

// At load, so that a child knows what it is even if its parent never made a call.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { process_mutex.lock(); }, [] { process_mutex.unlock(); }, enter_child);
}

}  // namespace

unsigned fork_depth() { return depth; }

std::unique_lock<std::mutex> lock_process() { return std::unique_lock(process_mutex); }

PrivateSocket::PrivateSocket() {
  const auto lock = lock_process();
  if (!open_sockets) open_sockets = new std::vector<int>;
  open_sockets->reserve(open_sockets->size() + 1);
  number_ = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  if (number_ <= STDERR_FILENO) {  // The program has closed a standard stream, and may still print to it.
    const Descriptor low(number_);
    number_ = must(fcntl(low.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "make a socket");
  }
  open_sockets->push_back(number_);
}

PrivateSocket::~PrivateSocket() {
  if (get() < 0) return;
  const auto lock = lock_process();
  std::erase(*open_sockets, number_);
  close(number_);
}

void warn(std::string_view text) {
  const std::string line = lines_of("dlrun", text, Tone::kWarning);
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  if (write_all(STDERR_FILENO, line) == EPIPE) {
    const timespec at_once{};
    sigtimedwait(&broken_pipe, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Wakeup::Wakeup() : timer_(must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "make a timer")) {}

void Wakeup::wake_after(Milliseconds delay) const {
  const itimerspec time{.it_value = {delay / kSecond, delay % kSecond * 1'000'000 + 1}};  // Zero would disarm it.
  timerfd_settime(timer_.get(), 0, &time, nullptr);
}

bool Wakeup::wait() const {
  std::uint64_t expirations = 0;
  return read(timer_.get(), &expirations, sizeof expirations) > 0;
}

}  // namespace dlrun::client
