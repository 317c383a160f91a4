#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// Keeps empty fields: "a,,b" has three, and "" has one.
std::vector<std::string_view> split(std::string_view text, char separator);

// Splits at runs of ASCII white space.
std::vector<std::string_view> split_words(std::string_view text);

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator);

// "a, b, c and 12 more", so that a message about a large job stays readable.
std::string join_briefly(const std::vector<std::string>& items);

// Decimal digits only: no sign, no space, no overflow.
std::optional<std::int64_t> parse_natural(std::string_view text);

// As parse_natural, and within [lowest, highest].
std::optional<int> parse_in_range(std::string_view text, int lowest, int highest);

struct Character {
  std::uint32_t code = 0;
  std::size_t length = 0;  // In bytes.
};

// Absent unless `text` begins with valid UTF-8.
std::optional<Character> first_character(std::string_view text);

// Escapes control characters and invalid UTF-8, so that foreign text cannot drive a terminal or break JSON.
std::string printable(std::string_view text);

// Printable, shortened when long, and between single quotes: the way a message shows a user's text.
std::string quote(std::string_view text);

// "1 GPU", "4 GPUs".
std::string count_of(std::int64_t count, std::string_view noun);

// "rank 3", "ranks 1-4, 7". `ranks` are sorted.
std::string describe_ranks(const std::vector<int>& ranks);

// "17 bytes", "1.5 GiB".
std::string describe_bytes(std::int64_t bytes);

// The description of an errno value.
std::string error_text(int error_number);

// "SIGTERM", or "signal 42" where there is no name.
std::string signal_name(int signal);

}  // namespace dlrun
