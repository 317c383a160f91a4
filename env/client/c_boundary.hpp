#pragma once

// What every function of the C interface does on the way in and out.

#include <exception>
#include <initializer_list>

#include "client/failure.hpp"
#include "client/job.hpp"

namespace dlrun::client {

// A dlrun_job is a Job under a name that C can say.
inline Job& unwrap(dlrun_job* job) { return *reinterpret_cast<Job*>(job); }

// Cancellation would unwind through the library halfway through a request, so it waits until the call is over.
class DeferCancellation {
 public:
  DeferCancellation();
  DeferCancellation(const DeferCancellation&) = delete;
  ~DeferCancellation();

 private:
  int before_ = 0;
};

// Keeps it for dlrun_error_message, and returns its status.
dlrun_status report(const Failure& failure) noexcept;
dlrun_status report(const std::exception& exception) noexcept;

struct Needed {
  const char* name;
  bool is_given;
};

inline Needed given(const char* name, const void* pointer) { return {name, pointer != nullptr}; }

CallResult<> check_given(const char* function, std::initializer_list<Needed> arguments);

CallResult<Timeout> read_timeout(std::int64_t milliseconds);

// Runs `body` if the pointers that it needs are there. No exception gets out.
template <typename Body>
dlrun_status guarded(const char* function, std::initializer_list<Needed> arguments, const Body& body) noexcept {
  const DeferCancellation deferred;
  try {
    CallResult<> result = check_given(function, arguments);
    if (result) result = body();
    return result ? DLRUN_OK : report(result.error());
  } catch (const std::exception& exception) {
    return report(exception);
  }
}

// Clears a result beforehand, so that it is defined after a failure.
template <typename Value>
Needed cleared(const char* name, Value* result) {
  if (result) *result = {};
  return {name, result != nullptr};
}

}  // namespace dlrun::client
