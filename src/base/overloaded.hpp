#pragma once

#include <type_traits>
#include <variant>

namespace dlrun {

// Joins lambdas into one visitor for std::visit.
template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};

template <typename... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

// For a visitor that has no use for these kinds. Unlike a catch-all, it leaves a new kind without a handler.
template <typename... Kinds>
struct Ignore {
  template <typename Kind>
  void operator()(const Kind& /*unused*/) const requires(std::is_same_v<Kind, Kinds> || ...) {}
};

// std::visit, with an error that a person can read when a handler is missing.
template <typename Handlers, typename Variant>
void handle_message(Handlers handlers, Variant& message) {
  const auto handle = [&]<typename Kind>(Kind& held) {
    static_assert(std::is_invocable_v<Handlers&, Kind&>, "this Kind of message has no handler");
    if constexpr (std::is_invocable_v<Handlers&, Kind&>) handlers(held);
  };
  std::visit(handle, message);
}

}  // namespace dlrun
