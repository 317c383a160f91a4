#pragma once

// A target gives any bytes to a parser, and checks what must hold of the result. libFuzzer and the property test run
// the same ones.

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace dlrun::fuzz {

using Strings = std::vector<std::string>;

struct Target {
  std::string_view name;
  bool (*run)(std::string_view input);  // Says whether the parser accepted the input.
  Strings seeds;                        // Inputs that it accepts.
};

using Targets = std::vector<Target>;

Targets command_line_targets();
Targets env_file_targets();
Targets host_targets();
Targets node_targets();
Targets output_targets();
Targets pattern_targets();
Targets service_targets();
Targets symptom_targets();
Targets tool_targets();
Targets wire_targets();

Targets all_targets();

// Throws std::logic_error.
void expect(bool holds, const char* property, const char* file, int line);
#define DLRUN_EXPECT(...) dlrun::fuzz::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

// Checks that an error is short, and cannot drive a terminal. Returns false, as a target then does.
bool refused(const Error& error);

// The path of a file in memory with this content, which lasts until the next call.
std::string as_file(std::string_view content);

Strings split_strings(std::string_view text, char separator);

// The bytes as a network might deliver them. The cuts depend on the bytes alone.
std::vector<std::string_view> in_pieces(std::string_view bytes);

}  // namespace dlrun::fuzz
