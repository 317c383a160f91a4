#pragma once

// What the commands in inspect.hpp share.

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "output/records.hpp"
#include "output/verification.hpp"

namespace dlrun::inspection {

struct Request {
  std::string directory;                                    // As given, less final slashes.
  std::map<std::string, std::string, std::less<>> options;  // A flag's value is empty.
};

// `usage` is the command's line in the manual. An option whose name ends in "=" takes a value.
Result<Request> parse_request(const std::vector<std::string>& arguments, std::string_view usage,
                              std::initializer_list<std::string_view> known);

// "dlrun-out: " and a line, on stderr.
void tell(std::string_view message);

// Both return the exit status. `print` writes to stdout.
int report(const Error& error);
int print(std::string_view text);

enum class State { kCommitted, kDamaged, kIncomplete, kTooNew };

struct Inspected {
  std::string name;
  State state = State::kCommitted;
  bool marked = false;
  std::optional<Summary> summary;
  std::int64_t size = 0;  // These three are the manifest's word.
  std::int64_t files = 0;
  std::int64_t hashed_files = 0;
  std::vector<std::string> problems;
};

// Fails unless `root` has a .dlrun or a checkpoint in it.
Result<> require_output_directory(const std::string& root);

Inspected inspect_folder(const std::string& folder, Depth depth);

// Oldest first. Those without a manifest have no place in the order, and come last, by step.
Result<std::vector<Inspected>> inspect_directory(const std::string& root, Depth depth);

}  // namespace dlrun::inspection
