#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/retention.hpp"
#include "client/job.hpp"

namespace dlrun::out {

using Words = std::vector<std::string>;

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

// Accepts what `usage` shows, such as "NAME [--writer] [-- CMD...]". Options may come before or after operands. Where
// there is no CMD, "--" ends the options.
Result<Arguments> parse_arguments(const Words& words, std::string_view usage);

}  // namespace dlrun::out
