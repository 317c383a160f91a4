#include "out/arguments.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/format.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"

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

void declare_options(CLI::App& app, std::string_view usage, Arguments& arguments) {
  const auto is_offered = [&](const std::string& name) { return usage.find('[' + name) != usage.npos; };
  const auto refuse = [&](std::string message) {
    if (!arguments.bad_value) arguments.bad_value = Error{std::move(message)};
  };
  const auto flag = [&](const std::string& name, bool& is_set) {
    if (!is_offered(name)) return;
    app.add_flag(name)->each([=, &is_set](const std::string& value) {
      is_set = true;
      if (value != "true") refuse(name + " takes no value");
    });
  };
  const auto option = [&](const std::string& name, const char* needs, auto store) {
    if (!is_offered(name)) return;
    app.add_option(name)->take_all()->each([=](const std::string& value) {
      if (!store(value)) refuse(format("{} needs {}, not {}", name, needs, quote(value)));
    });
  };
  using Text = const std::string&;
  flag("--writer", arguments.writer);
  flag("--per-node", arguments.per_node);
  flag("--share", arguments.share);
  flag("--json", arguments.json);
  flag("--dry-run", arguments.dry_run);
  // An unset variable must not quietly mean "forget it".
  option("--key", "a key", [&](Text text) { return !(arguments.key = text).empty(); });
  option("--root", "a rank", [&](Text text) { return arguments.root = parse_in_range(text, 0, INT_MAX); });
  option("--timeout", "a time such as 500ms, 30s, 5m or 2h",
         [&](Text text) { return arguments.timeout = parse_duration(text); });
  option("--keep-last", "a count of 1 or more",
         [&](Text text) { return arguments.retention.last = parse_in_range(text, 1, INT_MAX); });
  option("--keep-best", "N:METRIC:min or N:METRIC:max, such as 2:loss:min",
         [&](Text text) { return arguments.retention.best = parse_keep_best(text); });
  option("--metric", "NAME=NUMBER", [&](Text text) {
    const auto metric = parse_metric(text);
    if (metric) arguments.metrics.push_back(*metric);
    return metric.has_value();
  });
}

// Operands are not declared as positionals, of which CLI11 would read "[a,b]" as two names to remove.
Result<> parse_options(const Words& words, std::string_view usage, Arguments& arguments) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  declare_options(app, usage, arguments);
  Words reversed;
  for (const auto& word : words) {
    // After "--key=" CLI11 would take the next word for the value.
    const bool is_empty_value = word.starts_with("--") && word.find('=') == word.size() - 1;
    if (is_empty_value) reversed.push_back(word.substr(0, word.size() - 1));
    reversed.push_back(is_empty_value ? "" : word);
  }
  std::ranges::reverse(reversed);
  try {
    app.parse(std::move(reversed));
  } catch (const CLI::ArgumentMismatch&) {
    return Error{words.back() + " needs a value"};
  }

  Words known;
  for (const CLI::Option* option : app.get_options()) {
    known.push_back(option->get_name());
    // Which of two rules was meant is no guess to make before a removal.
    if (known.back().starts_with("--keep") && option->count() > 1) return Error{known.back() + " is given twice"};
  }
  arguments.operands = app.remaining();
  for (const auto& word : arguments.operands) {
    if (!word.starts_with('-')) continue;
    const std::string name = word.substr(0, word.find('='));
    return Error{"unknown option " + quote(name), suggest(name, {known.begin(), known.end()}).value_or("")};
  }
  return Done{};
}

}  // namespace

Result<Arguments> parse_arguments(const Words& words, std::string_view usage) {
  Arguments arguments;
  const auto dashes = std::ranges::find(words, "--");
  if (const auto parsed = parse_options({words.begin(), dashes}, usage, arguments); !parsed) return parsed.error();
  const bool takes_command = usage.find("-- CMD") != usage.npos;
  Words& rest = takes_command ? arguments.command : arguments.operands;
  if (dashes != words.end()) rest.insert(rest.end(), dashes + 1, words.end());

  if (arguments.bad_value) return arguments;
  const std::string_view operand = usage.substr(0, usage.find_first_of(" ."));
  const std::size_t wanted = operand.empty() ? 0 : 1;
  if (arguments.operands.size() < wanted) return Error{format("{} is missing", operand)};
  if (arguments.operands.size() > wanted && !usage.substr(operand.size()).starts_with("...")) {
    return Error{format("unexpected argument {}", quote(arguments.operands[wanted]))};
  }
  const bool needs_command = usage.ends_with("CMD...") || (takes_command && dashes != words.end());
  if (needs_command && arguments.command.empty()) return Error{"a command after -- is missing"};
  return arguments;
}

}  // namespace dlrun::out
