#include "protocol/messages.hpp"

#include <memory>

namespace dlrun {

template <typename... Kinds>
OneOf<Kinds...>::OneOf() = default;
template <typename... Kinds>
OneOf<Kinds...>::OneOf(const OneOf& other) = default;
template <typename... Kinds>
OneOf<Kinds...>::OneOf(OneOf&& other) noexcept = default;
template <typename... Kinds>
OneOf<Kinds...>::~OneOf() = default;

// The variant's own assignments would double the time that this file takes to compile.
template <typename... Kinds>
OneOf<Kinds...>& OneOf<Kinds...>::operator=(const OneOf& other) {
  if (this != &other) *this = OneOf(other);
  return *this;
}

template <typename... Kinds>
OneOf<Kinds...>& OneOf<Kinds...>::operator=(OneOf&& other) noexcept {
  if (this == &other) return *this;
  std::destroy_at(this);
  std::construct_at(this, std::move(other));
  return *this;
}

template struct OneOf<DLRUN_LINK_MESSAGES>;
template struct OneOf<DLRUN_ORDERS>;
template struct OneOf<DLRUN_REPORTS>;

}  // namespace dlrun
