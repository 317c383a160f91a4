#pragma once

#include <dlrun/dlrun.h>

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun::client {

struct Failure {
  dlrun_status status;
  std::string message;
  int exit_status = 1;  // Of the runner of a `once` that failed.
};

template <typename Value = Done>
using CallResult = Result<Value, Failure>;

Failure interrupted();
Failure as_failure(dlrun_status status, const Error& error);

template <typename Value>
CallResult<> without_value(const CallResult<Value>& result) {
  if (!result) return result.error();
  return Done{};
}

// The names are the error codes of the protocol.
const char* status_name(dlrun_status status);
dlrun_status status_of_error_code(std::string_view code);

}  // namespace dlrun::client
