#include "out/arguments.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/format.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "client/handle.hpp"

namespace dlrun::out {
namespace {

std::optional<Metric> parse_metric(const std::string& text) {
  const auto equals = text.rfind('=');
  if (equals == std::string::npos || equals + 1 == text.size()) return std::nullopt;
  char* end = nullptr;
  Metric metric{text.substr(0, equals), std::strtod(text.c_str() + equals + 1, &end)};
  if (*end != '\0' || !client::check_metric_name(metric.name)) return std::nullopt;
  return metric;
}

bool* switch_named(std::string_view option, Arguments& arguments) {
  if (option == "--writer") return &arguments.writer;
  if (option == "--per-node") return &arguments.per_node;
  if (option == "--json") return &arguments.json;
  if (option == "--dry-run") return &arguments.dry_run;
  return option == "--share" ? &arguments.share : nullptr;
}

Result<> set_value(std::string_view option, const std::string& value, Arguments& arguments) {
  const auto needs = [&](std::string_view what) {
    return Error{format("{} needs {}, not {}", option, what, quote(value))};
  };
  // Which of two rules was meant is no guess to make before a removal.
  Retention& retention = arguments.retention;
  if ((option == "--keep-last" && retention.last) || (option == "--keep-best" && retention.best))
    return Error{format("{} is given twice", option)};
  if (option == "--keep-last") {
    retention.last = parse_in_range(value, 1, INT_MAX);
    if (!retention.last) return needs("a count of 1 or more");
  } else if (option == "--keep-best") {
    retention.best = parse_keep_best(value);
    if (!retention.best) return needs("N:METRIC:min or N:METRIC:max, such as 2:loss:min");
  } else if (option == "--key") {
    if (value.empty()) return needs("a key");  // An unset variable must not quietly mean "forget it".
    arguments.key = value;
  } else if (option == "--root") {
    arguments.root = parse_in_range(value, 0, INT_MAX);
    if (!arguments.root) return needs("a rank");
  } else if (option == "--timeout") {
    arguments.timeout = parse_duration(value);
    if (!arguments.timeout) return needs("a time such as 500ms, 30s, 5m or 2h");
  } else {
    const auto metric = parse_metric(value);
    if (!metric) return needs("NAME=NUMBER");
    arguments.metrics.push_back(*metric);
  }
  return Done{};
}

// Leaves `word` at the option's last word.
Result<> take_option(Words::const_iterator& word, Words::const_iterator end, const Grammar& grammar,
                     Arguments& arguments) {
  const auto equals = word->find('=');
  const std::string option = word->substr(0, equals);
  const auto known = split_words(grammar.options);
  if (std::find(known.begin(), known.end(), option) == known.end())
    return Error{"unknown option " + quote(option), suggest(option, known).value_or("")};
  if (bool* flag = switch_named(option, arguments)) {
    if (equals != std::string::npos) return Error{option + " takes no value"};
    *flag = true;
    return Done{};
  }
  const bool attached = equals != std::string::npos;
  if (!attached && (word + 1 == end || word[1] == "--")) return Error{option + " needs a value"};
  const auto set = set_value(option, attached ? word->substr(equals + 1) : *++word, arguments);
  if (!set && !arguments.bad_value) arguments.bad_value = set.error();
  return Done{};
}

}  // namespace

Result<Arguments> parse_arguments(const Words& words, const Grammar& grammar) {
  Arguments arguments;
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    if (!word->starts_with('-')) {
      arguments.operands.push_back(*word);
    } else if (const auto taken = take_option(word, words.end(), grammar, arguments); !taken) {
      return taken.error();
    }
  }
  const bool has_rest = word != words.end();
  Words& rest = grammar.command == Presence::kNever ? arguments.operands : arguments.command;
  if (has_rest) rest.insert(rest.end(), word + 1, words.end());

  if (arguments.bad_value) return arguments;
  const std::size_t wanted = grammar.operand.empty() ? 0 : 1;
  if (arguments.operands.size() < wanted) return Error{format("{} is missing", grammar.operand)};
  if (arguments.operands.size() > wanted && !grammar.repeats) {
    return Error{format("unexpected argument {}", quote(arguments.operands[wanted]))};
  }
  const bool needs_command =
      grammar.command == Presence::kAlways || (grammar.command == Presence::kOptional && has_rest);
  if (needs_command && arguments.command.empty()) return Error{"a command after -- is missing"};
  return arguments;
}

}  // namespace dlrun::out
