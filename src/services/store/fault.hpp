#pragma once

#include <cstddef>
#include <string>

namespace dlrun::store {

// Why a connection must end. The protocol has no way to tell the client.
struct Fault {
  enum class Kind {
    kOwnHello,  // A dlrun that looks for its peers at this port.
    kOtherProtocol,
    kUnknownOperation,
    kLongKey,
    kLargeValue,
    kManyKeys,
    kFull,
    kBacklog,
    kNotANumber,
  };

  Kind kind;
  std::string reason;  // Follows "because".
};

// "8 KiB", "100 bytes".
std::string describe_size(std::size_t bytes);

Fault value_too_large(const std::string& key, std::size_t size, std::size_t limit);
Fault store_full(std::size_t limit);

}  // namespace dlrun::store
