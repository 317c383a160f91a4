#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/retention.hpp"
#include "client/backend.hpp"

namespace dlrun::out {

using Words = std::vector<std::string>;

enum class Presence { kNever, kOptional, kAlways };

// What a command accepts.
struct Grammar {
  std::string_view operand;  // "NAME", or empty if it takes none.
  bool repeats = false;
  std::string_view options;  // Separated by spaces.
  Presence command = Presence::kNever;
};

struct Arguments {
  Words operands;
  Words command;  // What follows "--".
  bool writer = false;
  bool per_node = false;
  bool share = false;
  bool json = false;
  bool dry_run = false;
  std::string key;
  std::optional<int> root;
  client::Timeout timeout;
  std::vector<Metric> metrics;
  Retention retention;
  std::optional<Error> bad_value;  // The first. Reading goes on, since the other ranks may have to be told.
};

// Options may come before or after operands, with their value in the next word or after "=". Where there is never a
// command, "--" ends the options.
Result<Arguments> parse_arguments(const Words& words, const Grammar& grammar);

}  // namespace dlrun::out
