#include "sources/env_file.hpp"

#include <algorithm>
#include <optional>

#include "base/format.hpp"
#include "sources/text_file.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
constexpr std::size_t kMostVariables = 65536;

// What a backslash and this letter stand for between double quotes.
std::optional<char> unescape(char letter) {
  constexpr std::string_view kLetters = "nrt\"\\$";
  constexpr std::string_view kMeanings = "\n\r\t\"\\$";
  const auto index = kLetters.find(letter);
  if (index == std::string_view::npos) return std::nullopt;
  return kMeanings[index];
}

// Works on the whole text, not on lines, because a quoted value may span several.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }
  std::size_t line() const { return line_; }

  // Reads one assignment, comment or blank line.
  Result<> read_statement(Environment& environment) {
    skip_blanks();
    if (finish_line()) return Done{};
    const auto name = read_name();
    if (!name) return name.error();
    auto value = read_value();
    if (!value) return value.error();
    environment.insert_or_assign(std::string(*name), std::move(*value));
    if (environment.size() <= kMostVariables) return Done{};
    return Error{format("there are more than {} variables", kMostVariables), "check that this is the right file"};
  }

 private:
  std::string_view take(std::size_t count) {
    const auto taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<std::size_t>(std::count(taken.begin(), taken.end(), '\n'));
    return taken;
  }

  // Returns the blanks.
  std::string_view skip_blanks() {
    std::size_t count = 0;
    while (const auto length = blank_length(rest_.substr(count))) count += length;
    return take(count);
  }

  bool at_line_end() const { return rest_.empty() || rest_[0] == '\n'; }

  // Moves to the next line, unless more than a comment is left of this one.
  bool finish_line() {
    if (!at_line_end() && rest_[0] != '#') return false;
    take(rest_.find('\n'));
    take(1);
    return true;
  }

  std::string_view read_word() {
    const auto word = take(rest_.find_first_not_of(kNameCharacters));
    skip_blanks();
    return word;
  }

  // Reads up to and including the '='.
  Result<std::string_view> read_name() {
    auto name = read_word();
    if (name == "export" && !rest_.starts_with('=')) name = read_word();
    if (rest_.starts_with('=') && !name.empty() && (name[0] < '0' || name[0] > '9')) {
      take(1);
      return name;
    }
    if (rest_.substr(0, rest_.find('\n')).find('=') == std::string_view::npos) {
      return Error{"expected NAME=VALUE, but the line has no '='",
                   "put a value of several lines between quotes, and start a comment with #"};
    }
    return Error{"what stands before '=' is not a variable's name",
                 "a name has only letters, digits and '_', and does not start with a digit"};
  }

  Result<std::string> read_value() {
    const bool spaced = !skip_blanks().empty();
    if (spaced && finish_line()) return std::string();
    if (rest_.starts_with('"') || rest_.starts_with('\'')) return read_quoted();
    for (const std::string_view mark : {"\u201c", "\u201d", "\u201e", "\u2018", "\u2019"}) {
      if (rest_.starts_with(mark)) {
        return Error{"the value starts with a typographic quote",
                     "use plain \" or ' quotes; if the mark is part of the value, put them around it"};
      }
    }
    return read_bare();
  }

  // As in a shell, '#' starts a comment only after a blank, so that passwords and URLs may hold one.
  std::string read_bare() {
    std::string value;
    while (true) {
      const auto blanks = skip_blanks();
      if ((!blanks.empty() || at_line_end()) && finish_line()) return value;
      value += blanks;
      value += take(1);
    }
  }

  Result<std::string> read_quoted() {
    const char mark = take(1)[0];
    std::string value;
    while (!rest_.starts_with(mark)) {
      if (at_end())
        return Error{"the quote that opens this value is not closed", format("end the value with {}", mark)};
      const auto escaped = mark == '"' && rest_.size() > 1 && rest_[0] == '\\' ? unescape(rest_[1]) : std::nullopt;
      value += escaped.value_or(rest_[0]);
      take(escaped ? 2 : 1);
    }
    take(1);
    skip_blanks();
    if (finish_line()) return value;
    return Error{format("text follows the quote that closes this value, on line {}", line_),
                 R"(check that the value is closed where you meant; between double quotes, write a quote as \")"};
  }

  std::string_view rest_;
  std::size_t line_ = 1;
};

}  // namespace

Result<Environment> read_env_file(const std::string& path) {
  const auto text = read_text_file(path, "env file");
  if (!text) return text.error();
  Environment environment;
  for (Parser parser(*text); !parser.at_end();) {
    const std::size_t line = parser.line();
    const auto read = parser.read_statement(environment);
    if (!read) return located(place_in_file(path, line), read.error());
  }
  return environment;
}

}  // namespace dlrun
