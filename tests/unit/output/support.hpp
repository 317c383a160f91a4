#pragma once

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "base/result.hpp"
#include "faults.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "scratch.hpp"

namespace dlrun {

using Names = std::vector<std::string>;

// The error's message, or "ok".
template <typename Value>
std::string outcome(const Result<Value>& result) {
  return result ? "ok" : result.error().message;
}

template <typename Value>
Value value_of(Result<Value> result) {
  REQUIRE(outcome(result) == "ok");
  return std::move(*result);
}

inline std::string content_of(const std::string& path) { return read_small_file(path).value_or("<absent>"); }

inline bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

}  // namespace dlrun
