#include "hosts/env_file.hpp"

#include <algorithm>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/text_file.hpp"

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

// Whether a shell would end this bare value early, or unquote it. Taking it as it stands would be a silent misreading.
bool needs_shell(std::string_view value) {
  if (value.starts_with("$'")) return true;
  const auto words = split_words(value);
  return std::any_of(words.begin(), words.end(), [&](const std::string_view& word) {
    const auto end = word.find_first_not_of(kNameCharacters);
    const bool assigns = &word != words.data() && end > 0 && end != std::string_view::npos && word[end] == '=';
    return assigns || word.ends_with(';') || word.ends_with('\\');
  });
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
    if (finish_line() || ((skip_words({"set", "-a"}) || skip_words({"set", "+a"})) && finish_line())) return Done{};
    lead_ = skip_words({"export"}) ? Lead::kExport : skip_words({"declare", "-x"}) ? Lead::kDeclare : Lead::kNone;
    const auto name = read_word();
    // Bash lists a variable without a value so, and a script may export one that it has set.
    const bool may_lack_value = lead_ == Lead::kDeclare || (lead_ == Lead::kExport && environment.contains(name));
    if (may_lack_value && finish_line()) return Done{};
    if (const auto named = read_equals_sign(name); !named) return named.error();
    auto value = read_value();
    if (!value) return value.error();
    environment.insert_or_assign(std::string(name), std::move(*value));
    if (environment.size() <= kMostVariables) return Done{};
    return Error{format("there are more than {} variables", kMostVariables), "check that this is the right file"};
  }

 private:
  enum class Lead { kNone, kExport, kDeclare };  // What stands before the name.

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

  // All of them or none, and not where the last is a variable's name.
  bool skip_words(std::initializer_list<std::string_view> words) {
    Parser ahead = *this;
    for (const auto word : words) {
      if (ahead.take(word.size()) != word || (ahead.skip_blanks().empty() && !ahead.at_line_end())) return false;
    }
    if (ahead.rest_.starts_with('=')) return false;
    *this = ahead;
    return true;
  }

  Result<> read_equals_sign(std::string_view name) {
    if (rest_.starts_with('=') && !name.empty() && (name[0] < '0' || name[0] > '9')) {
      take(1);
      return Done{};
    }
    if (rest_.substr(0, rest_.find('\n')).find('=') == std::string_view::npos) {
      return Error{"expected NAME=VALUE, but the line has no '='",
                   "put a value of several lines between quotes, and start a comment with #; no command is run"};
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
    std::string value = read_bare();
    if (lead_ == Lead::kNone || !needs_shell(value)) return value;
    return Error{"a shell would read this exported value in another way than dlrun",
                 "write one assignment a line, with no ; or \\ after it, and put the value between plain quotes"};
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

  Result<> read_between_quotes(std::string& value) {
    const char mark = take(1)[0];
    while (!rest_.starts_with(mark)) {
      if (at_end())
        return Error{"the quote that opens this value is not closed", format("end the value with {}", mark)};
      auto escaped = mark == '"' && rest_.size() > 1 && rest_[0] == '\\' ? unescape(rest_[1]) : std::nullopt;
      if (lead_ == Lead::kDeclare && mark == '"' && rest_.starts_with("\\`")) escaped = '`';
      value += escaped.value_or(rest_[0]);
      take(escaped ? 2 : 1);
    }
    take(1);
    return Done{};
  }

  // Shells and shlex.quote put an apostrophe between two pieces in single quotes: 'it'\''s', or 'it'"'"'s'.
  Result<std::string> read_quoted() {
    const bool is_single = rest_.starts_with('\'');
    std::string value;
    for (bool more = true; more;) {
      if (const auto read = read_between_quotes(value); !read) return read.error();
      for (; is_single && rest_.starts_with("\\'"); take(2)) value += '\'';
      more = is_single && (rest_.starts_with("\"'") || (value.ends_with('\'') && rest_.starts_with('\'')));
    }
    skip_blanks();
    if (finish_line()) return value;
    return Error{format("text follows the quote that closes this value, on line {}", line_),
                 R"(check that the value is closed where you meant; between double quotes, write a quote as \")"};
  }

  std::string_view rest_;
  std::size_t line_ = 1;
  Lead lead_ = Lead::kNone;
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
