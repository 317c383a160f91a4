#pragma once

// Lets a protocol of several rounds read from top to bottom. There is no scheduler: a task runs at once, up to the
// first round that it awaits, and goes on when the CoordinatorContext has that round's answers.
//
// Give a task its arguments by value. Await named variables or plain calls only: GCC 12 and older destroy a braced
// temporary inside co_await twice.

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "base/result.hpp"

namespace dlrun {

template <typename Value = Done>
class [[nodiscard]] Task {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct ResumeAwaiter : std::suspend_always {
    std::coroutine_handle<> await_suspend(Handle finished) noexcept { return finished.promise().awaiter; }
  };

  struct promise_type {
    std::optional<Value> value;
    std::exception_ptr exception;  // libdlrun must report that memory ran out, and not end the program.
    std::coroutine_handle<> awaiter = std::noop_coroutine();

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    ResumeAwaiter final_suspend() noexcept { return {}; }
    void return_value(Value result) { value.emplace(std::move(result)); }
    void unhandled_exception() { exception = std::current_exception(); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return handle_.done(); }
  void await_suspend(std::coroutine_handle<> awaiter) { handle_.promise().awaiter = awaiter; }
  Value await_resume() {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
    return std::move(*handle_.promise().value);
  }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace dlrun
