#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun {

// "step-00000100-3fa9c2d1".
std::string checkpoint_name(std::int64_t step, std::uint32_t token);
bool is_checkpoint_name(std::string_view name);
std::optional<std::int64_t> checkpoint_step(std::string_view name);

// "checkpoints/NAME", and the same under `root`.
std::string checkpoint_path(std::string_view name);
std::string checkpoint_path(std::string_view root, std::string_view name);

// The one spelling of a name that a client publishes or removes: relative to `root`, without "." or doubled slashes.
// An absolute path under `root` is accepted. Refuses "..", NUL, `root` itself, .dlrun, the checkpoints folder itself,
// and anything in a checkpoint. It looks at no file.
Result<std::string> normalise_name(std::string_view root, std::string_view name);

// How a claim names its job: "ID" at first, and "ID attempt 2" after restarts.
std::string attempt_name(std::string_view job, int attempt);
bool is_earlier_attempt(std::string_view name, std::string_view than);

}  // namespace dlrun
