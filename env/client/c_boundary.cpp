#include "client/c_boundary.hpp"

#include <pthread.h>

#include <array>

#include "base/format.hpp"

namespace dlrun::client {
namespace {

// A century is as good as none, and INT64_MAX must not overflow a deadline.
constexpr Milliseconds kLongestTimeout = kHour * 24 * 365 * 100;

// Of a fixed size: it must hold "out of memory", and last through a thread's destructors.
thread_local std::array<char, 4096> last_message;
thread_local int last_exit_status = 1;

dlrun_status keep(dlrun_status status, std::string_view message, int exit_status) {
  last_message[message.copy(last_message.data(), last_message.size() - 1)] = '\0';
  last_exit_status = exit_status;
  return status;
}

}  // namespace

DeferCancellation::DeferCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
DeferCancellation::~DeferCancellation() { pthread_setcancelstate(before_, nullptr); }

dlrun_status report(const Failure& failure) noexcept {
  return keep(failure.status, failure.message, failure.exit_status);
}

dlrun_status report(const std::exception& exception) noexcept { return keep(DLRUN_ERROR_OTHER, exception.what(), 1); }

CallResult<> check_given(const char* function, std::initializer_list<Needed> arguments) {
  for (const auto& [name, is_given] : arguments) {
    if (!is_given) return Failure{DLRUN_ERROR_USAGE, format("{}: `{}` is NULL", function, name)};
  }
  return Done{};
}

CallResult<Timeout> read_timeout(std::int64_t milliseconds) {
  if (milliseconds == DLRUN_NO_TIMEOUT || milliseconds > kLongestTimeout) return Timeout();
  if (milliseconds >= 0) return Timeout(milliseconds);
  return Failure{DLRUN_ERROR_USAGE, format("a timeout is 0 or more, or DLRUN_NO_TIMEOUT, not {}", milliseconds)};
}

}  // namespace dlrun::client

const char* dlrun_error_message() { return dlrun::client::last_message.data(); }
int dlrun_error_exit_status() { return dlrun::client::last_exit_status; }
const char* dlrun_status_name(dlrun_status status) { return dlrun::client::status_name(status); }
const char* dlrun_version() { return DLRUN_VERSION; }
