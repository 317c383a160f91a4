// What the parts of this folder share: a call from a worker's hook, and the way to answer it.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

inline constexpr std::string_view kJobGroup = "job";

struct HookCaller {
  int agent = 0;
  std::int64_t connection = kAgentItself;

  auto operator<=>(const HookCaller&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Party {
  std::string group;
  int size = 1;
  int member = 0;
};

// From the three fields after a call's name.
inline std::optional<Party> read_party(const Fields& fields) {
  constexpr int kLargest = 1 << 24;
  const auto size = parse_in_range(fields.at(2), 1, kLargest);
  const auto member = size ? parse_in_range(fields.at(3), 0, *size - 1) : std::nullopt;
  return member ? std::optional(Party{fields[1], *size, *member}) : std::nullopt;
}

struct RecoveryOutbox {
  std::vector<OrderEnvelope> orders;
  std::vector<std::string> notices;
  std::vector<std::string> warnings;

  void answer(const HookCaller& caller, Fields fields) {
    orders.push_back({caller.agent, HookAnswer{caller.connection, std::move(fields)}});
  }
};

}  // namespace dlrun
