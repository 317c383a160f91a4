#pragma once

#include <string>
#include <utility>
#include <variant>

namespace dlrun {

inline constexpr int kExitOwnFailure = 125;
inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

// An expected failure. It travels up unchanged and is printed once, as "dlrun: MESSAGE" and "dlrun: hint: HINT".
struct Error {
  std::string message;  // What failed, where and why. It may span lines.
  std::string hint;     // What to try.
  int status = kExitOwnFailure;
};

struct Done {};

template <typename Value = Done, typename Problem = Error>
class [[nodiscard]] Result {
 public:
  Result(Value value) : state_(std::move(value)) {}
  Result(Problem error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  Value& operator*() { return std::get<0>(state_); }
  const Value& operator*() const { return std::get<0>(state_); }
  Value* operator->() { return &**this; }
  const Value* operator->() const { return &**this; }
  const Problem& error() const { return std::get<1>(state_); }

 private:
  std::variant<Value, Problem> state_;
};

}  // namespace dlrun
