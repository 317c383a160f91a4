#pragma once

#include <type_traits>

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

}  // namespace dlrun
