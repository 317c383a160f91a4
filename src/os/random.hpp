#pragma once

#include <sys/random.h>

#include <type_traits>

#include "os/descriptor.hpp"

namespace dlrun {

// Straight from the kernel. Some builds of libsodium keep /dev/urandom open instead, and after a fork that closes its
// descriptors would read whatever has taken that number.
template <typename Value>
requires(std::is_trivially_copyable_v<Value> && sizeof(Value) <= 256) Value random_value() {
  Value value{};
  must(getentropy(&value, sizeof value), "get random bytes");
  return value;
}

}  // namespace dlrun
