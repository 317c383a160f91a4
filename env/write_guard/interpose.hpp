// How the guard stands in for a function of libc's, and reaches the one that it hides.
#pragma once

#include <atomic>
#include <cerrno>
#include <type_traits>

namespace dlrun::guard {

void* find_next(const char* name);

template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  // Another library's constructor may call before ours has run.
  Function* find() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) function_ = function = reinterpret_cast<Function*>(find_next(name_));
    return function;
  }

  template <class... Arguments>
  auto operator()(Arguments... arguments) {
    return find()(arguments...);
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{};
};

template <class Result>
bool failed(Result result) {
  if constexpr (std::is_pointer_v<Result>) {
    return result == nullptr;
  } else {
    return result < 0;
  }
}

template <class Result = int>
Result fail(int error) {
  errno = error;
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

}  // namespace dlrun::guard

// Defines wrap_NAME and exports it as NAME. Under that label it does not clash with libc's own declaration, whose
// attributes and inline forms differ from release to release.
#define DLRUN_REPLACE(Result, name, ...)                                                \
  extern "C" [[gnu::visibility("default")]] Result wrap_##name(__VA_ARGS__) asm(#name); \
  Result wrap_##name(__VA_ARGS__)

// The same, with next_NAME to call. It is looked up at load, since dlsym is not safe in a signal handler.
#define DLRUN_WRAP(Result, name, ...)                                            \
  static constinit ::dlrun::guard::Next<Result(__VA_ARGS__)> next_##name{#name}; \
  [[gnu::constructor]] static void find_##name() { next_##name.find(); }         \
  DLRUN_REPLACE(Result, name, __VA_ARGS__)

#define DLRUN_ALIAS(other, name) \
  extern "C" [[gnu::visibility("default"), gnu::alias(#name)]] decltype(wrap_##name) wrap_##other asm(#other)
