#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <locale>
#include <system_error>

#include "base/format.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n\v\f";

bool is_printable(std::uint32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  // These break a line, or reverse the direction of all that follows.
  const bool rearranges = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !is_control && !rearranges;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    fields.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  fields.push_back(text);
  return fields;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (auto start = text.find_first_not_of(kWhiteSpace); start != std::string_view::npos;) {
    const auto end = text.find_first_of(kWhiteSpace, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kWhiteSpace, end);
  }
  return words;
}

std::string_view trim(std::string_view text) {
  const auto start = text.find_first_not_of(kWhiteSpace);
  if (start == std::string_view::npos) return {};
  return text.substr(start, text.find_last_not_of(kWhiteSpace) + 1 - start);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string joined;
  for (const auto& item : items) {
    if (&item != items.data()) joined += separator;
    joined += item;
  }
  return joined;
}

std::string join_briefly(const std::vector<std::string>& items) {
  constexpr std::size_t kShown = 8;
  if (items.size() <= kShown) return join(items, ", ");
  return format("{} and {} more", join({items.begin(), items.begin() + kShown}, ", "), items.size() - kShown);
}

std::optional<std::int64_t> parse_natural(std::string_view text) {
  if (text.empty() || text[0] == '-') return std::nullopt;
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<int> parse_in_range(std::string_view text, int lowest, int highest) {
  const auto value = parse_natural(text);
  if (!value || *value < lowest || *value > highest) return std::nullopt;
  return static_cast<int>(*value);
}

std::optional<Character> first_character(std::string_view text) {
  struct : std::codecvt<char32_t, char8_t, std::mbstate_t> {
  } decoder;  // The base's destructor is protected.
  const auto* const start = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* end = start;
  char32_t code = 0;
  char32_t* written = &code;
  std::mbstate_t state{};
  decoder.in(state, start, start + text.size(), end, &code, &code + 1, written);
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;  // libstdc++ 12 lets them pass.
  if (written == &code || is_surrogate) return std::nullopt;
  return Character{code, static_cast<std::size_t>(end - start)};
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto character = first_character(text);
    const std::size_t length = character && is_printable(character->code) ? character->length : 0;
    shown += length > 0 ? std::string(text.substr(0, length))
                        : format("\\x{:02x}", unsigned{static_cast<unsigned char>(text[0])});
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kShown = 240;
  return format("'{}{}'", printable(text.substr(0, kShown)), text.size() > kShown ? "..." : "");
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last == first + 1) last = first;  // "1, 2" is as short as "1-2".
    runs.push_back(last == first ? std::to_string(ranks[first]) : format("{}-{}", ranks[first], ranks[last]));
  }
  return format("rank{} {}", ranks.size() == 1 ? "" : "s", join_briefly(runs));
}

std::string describe_bytes(std::int64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  std::string size = count_of(bytes, "byte");
  auto scaled = static_cast<double>(bytes);
  for (const char* unit : kUnits) {
    if (scaled < 1024) break;
    size = format("{:.1f} {}", scaled /= 1024, unit);
  }
  return size;
}

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

std::string signal_name(int signal) {
  static constexpr std::array<std::pair<int, const char*>, 18> kNames = {{
      {SIGHUP, "SIGHUP"},
      {SIGINT, "SIGINT"},
      {SIGQUIT, "SIGQUIT"},
      {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"},
      {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},
      {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"},
      {SIGUSR1, "SIGUSR1"},
      {SIGSEGV, "SIGSEGV"},
      {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"},
      {SIGALRM, "SIGALRM"},
      {SIGTERM, "SIGTERM"},
      {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"},
      {SIGSYS, "SIGSYS"},
  }};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return format("signal {}", signal);
}

}  // namespace dlrun
