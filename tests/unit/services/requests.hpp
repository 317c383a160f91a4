#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "services/store_wire.hpp"

namespace dlrun::store {

inline const std::string kHello{"\0\xce\xf7\x85\x3c", 5};

// A number in 64 bits, or bytes with their length in front.
inline std::string wire(std::int64_t number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }
inline std::string wire(const std::string& bytes) { return wire(std::ssize(bytes)) + bytes; }

template <typename... Arguments>
std::string ask(Operation operation, const Arguments&... arguments) {
  return (std::string(1, static_cast<char>(operation)) + ... + wire(arguments));
}

// As PyTorch 2.1 would.
template <typename... Arguments>
std::string ask_old(Operation operation, const Arguments&... arguments) {
  return ask(static_cast<Operation>(static_cast<int>(operation) - 1), arguments...);
}

}  // namespace dlrun::store
