#include "os/event_loop.hpp"

#include <uv.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <tuple>
#include <vector>

#include "os/spawn.hpp"

namespace dlrun {

struct LoopHandle {
  union {
    uv_handle_t any;
    uv_poll_t poll;
    uv_timer_t timer;
  };
  std::function<void()> callback;
  Descriptor descriptor;
  int events = 0;
};

namespace {

void must_uv(int result, const char* action) {
  errno = -result;
  must(result, action);
}

uv_loop_t* loop() {
  static uv_loop_t* const instance = [] {
    static uv_loop_t storage;
    std::ignore = std::pair(make_pipe(), make_pipe());  // libuv aborts if it finds no room for its first descriptors.
    must_uv(uv_loop_init(&storage), "start the event loop");
    return &storage;
  }();
  return instance;
}

// No exception may unwind through libuv; it ends the process, and the watchdog cleans up.
void on_poll(uv_poll_t* poll, int status, int /*events*/) noexcept {
  auto* handle = static_cast<LoopHandle*>(poll->data);
  // libuv stops a watch on an error, though data may still be unread.
  if (status < 0) uv_poll_start(poll, handle->events, on_poll);
  handle->callback();
}

void on_timer(uv_timer_t* timer) noexcept { static_cast<LoopHandle*>(timer->data)->callback(); }

struct Mailbox {
  uv_async_t bell;
  std::mutex mutex;
  std::vector<std::function<void()>> letters;
};

void on_mail(uv_async_t* bell) noexcept {
  auto* mailbox = static_cast<Mailbox*>(bell->data);
  std::unique_lock lock(mailbox->mutex);
  const auto letters = std::exchange(mailbox->letters, {});
  lock.unlock();
  for (const auto& letter : letters) letter();
}

}  // namespace

void run_event_loop() { uv_run(loop(), UV_RUN_DEFAULT); }
void stop_event_loop() { uv_stop(loop()); }

void CloseLoopHandle::operator()(LoopHandle* handle) const {
  uv_close(&handle->any, [](uv_handle_t* closed) { delete static_cast<LoopHandle*>(closed->data); });
  handle->descriptor.close();
}

Watch::Watch(Descriptor descriptor, std::function<void()> on_ready) {
  auto handle = std::make_unique<LoopHandle>();
  must_uv(uv_poll_init(loop(), &handle->poll, descriptor.get()), "watch a descriptor");
  handle->poll.data = handle.get();
  handle->callback = std::move(on_ready);
  handle->descriptor = std::move(descriptor);
  handle_.reset(handle.release());
}

int Watch::descriptor() const { return handle_ ? handle_->descriptor.get() : -1; }

void Watch::want(Interest interest) {
  const int events = (interest.read ? UV_READABLE : 0) | (interest.write ? UV_WRITABLE : 0);
  if (handle_ && std::exchange(handle_->events, events) != events) uv_poll_start(&handle_->poll, events, on_poll);
}

Timer::Timer(std::function<void()> on_time) : handle_(new LoopHandle()) {
  uv_timer_init(loop(), &handle_->timer);
  handle_->timer.data = handle_.get();
  handle_->callback = std::move(on_time);
}

void Timer::start(Milliseconds delay) {
  uv_update_time(loop());
  uv_timer_start(&handle_->timer, on_timer, std::max<Milliseconds>(delay, 0), 0);
}

void Timer::stop() { uv_timer_stop(&handle_->timer); }

bool Timer::is_running() const { return uv_is_active(&handle_->any) != 0; }

void Timer::set(std::optional<Milliseconds> deadline) {
  if (!deadline) return stop();
  start(std::max<Milliseconds>(*deadline - monotonic_now(), 1));
}

std::function<void(std::function<void()>)> loop_mailbox() {
  // Never destroyed: a thread that is stuck in a file system may outlive everything else.
  static Mailbox* const mailbox = [] {
    auto* made = new Mailbox();
    must_uv(uv_async_init(loop(), &made->bell, on_mail), "start the event loop");
    made->bell.data = made;
    return made;
  }();
  return [](std::function<void()> letter) {
    const std::lock_guard lock(mailbox->mutex);
    mailbox->letters.push_back(std::move(letter));
    uv_async_send(&mailbox->bell);
  };
}

}  // namespace dlrun
