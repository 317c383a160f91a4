#include "agent/serve/store/acceptor.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/format.hpp"

namespace dlrun::store {
namespace {

constexpr int kAcceptsPerTurn = 128;
constexpr Milliseconds kPause = 50;

int descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

// The agent must still be able to start its workers, serve their other calls, save a checkpoint and read /proc.
int descriptors_to_spare(int limit, int workers) { return std::min(limit / 4, 64 + 8 * workers); }

}  // namespace

Acceptor::Acceptor(const Venue& venue, std::string service_name, Descriptor listener,
                   std::function<void(std::vector<Caller>)> on_callers)
    : venue_(venue),
      service_name_(std::move(service_name)),
      on_callers_(std::move(on_callers)),
      listener_(std::move(listener), [this] { accept_callers(); }),
      resumption_([this] { resume_if_room(); }),
      limit_(descriptor_limit()),
      ceiling_(limit_ - descriptors_to_spare(limit_, venue.node.workers)) {
  listen(listener_.descriptor(), INT_MAX);  // Every rank calls at once, so queue as many as net.core.somaxconn allows.
  listener_.want({.read = true});
}

void Acceptor::accept_callers() {
  std::vector<Caller> callers;
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    sockaddr_storage storage{};
    auto& client = reinterpret_cast<sockaddr&>(storage);
    socklen_t size = sizeof storage;
    const int number = accept4(listener_.descriptor(), &client, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (number < 0) {
      if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) pause();
      break;
    }
    const int on = 1;
    setsockopt(number, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    callers.push_back({Descriptor(number), endpoints_of(number, client)});
    if (number + 1 >= ceiling_) {  // The kernel gives the lowest that is free.
      pause();
      break;
    }
  }
  on_callers_(std::move(callers));
}

void Acceptor::pause() {
  listener_.want({});
  resumption_.start(kPause);
}

void Acceptor::resume_if_room() {
  const Descriptor lowest_free(dup(listener_.descriptor()));
  if (lowest_free && lowest_free.get() < ceiling_) return listener_.want({.read = true});
  resumption_.start(kPause);
  pollfd queue{listener_.descriptor(), POLLIN, 0};
  if (told_of_shortage_ || poll(&queue, 1, 0) <= 0) return;
  told_of_shortage_ = true;
  venue_.report(
      Warning{format("{} on {} has no file descriptor for another client, so new ones wait\n"
                     "hint: raise the hard limit on open files there (ulimit -Hn), which is {}",
                     service_name_, venue_.node.host, limit_)});
}

}  // namespace dlrun::store
