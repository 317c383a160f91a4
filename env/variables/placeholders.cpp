#include "variables/placeholders.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::array<std::string_view, 5> kPlaceholders{"{output_dir}", "{rank_dir}", "{resume}", "{rank}",
                                                        "{local_rank}"};

// The length of "NAME" or "{NAME}" at the start of `text`, or 0.
std::size_t length_of_macro(std::string_view text, std::string_view name) {
  const bool braced = text.starts_with('{');
  if (braced) text.remove_prefix(1);
  if (!text.starts_with(name)) return 0;
  const char next = text.size() > name.size() ? text[name.size()] : ' ';
  if (braced) return next == '}' ? name.size() + 2 : 0;
  return next == '_' || std::isalnum(static_cast<unsigned char>(next)) != 0 ? 0 : name.size();
}

std::vector<std::string> arguments_as_under_torchrun(const RankContext& context) {
  const Program& program = context.job.program;
  const std::string local_rank = std::to_string(context.local_rank);
  std::vector<std::string> arguments;
  if (!program.local_rank_flag.empty()) arguments.push_back(program.local_rank_flag + "=" + local_rank);
  for (const auto& argument : program.arguments)
    arguments.push_back(program.fills_local_rank ? fill_template(argument, {{"local_rank", local_rank}}) : argument);
  return arguments;
}

// The first {name} that is none of dlrun's, or nothing. JSON and a shell's ${name} do not count.
std::string_view find_unknown_placeholder(std::string_view text) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-";
  if (text.find("\":") != std::string_view::npos) return {};
  for (auto start = text.find('{'); start != std::string_view::npos; start = text.find('{', start + 1)) {
    const auto end = text.find_first_not_of(kLetters, start + 1);
    if (end == std::string_view::npos || end == start + 1 || text[end] != '}') continue;
    const std::string_view word = text.substr(start, end + 1 - start);
    if ((start == 0 || text[start - 1] != '$') && std::ranges::count(kPlaceholders, word) == 0) return word;
  }
  return {};
}

// Transformers takes an empty value of this option for a folder's name. Other options get their empty word, since a
// script may require them.
void drop_option_to_resume(std::vector<std::string>& arguments) {
  for (const std::string option : {"--resume_from_checkpoint", "--resume-from-checkpoint"}) {
    std::erase(arguments, option + "={resume}");
    const std::array<std::string, 2> pair{option, "{resume}"};
    const auto found = std::search(arguments.begin(), arguments.end(), pair.begin(), pair.end());
    if (found != arguments.end()) arguments.erase(found, found + 2);
  }
}

bool has_placeholder(const std::vector<std::string>& words, std::string_view placeholder) {
  return std::ranges::any_of(words, [&](const auto& word) { return word.find(placeholder) != std::string::npos; });
}

using Values = std::map<std::string_view, std::string>;

Values placeholder_values(const RankContext& context) {
  return {{"{output_dir}", context.job.output.directory},
          {"{rank_dir}", rank_directory(context.job, context.rank())},
          {"{resume}", context.world.resume_from},
          {"{rank}", std::to_string(context.rank())},
          {"{local_rank}", std::to_string(context.local_rank)}};
}

// One pass, so that braces in a path are not expanded in turn.
std::vector<std::string> fill_placeholders(std::vector<std::string> words, const Values& values) {
  for (auto& word : words) {
    for (auto start = word.find('{'); start != std::string::npos; start = word.find('{', start)) {
      const std::string_view rest = std::string_view(word).substr(start);
      const auto value =
          std::find_if(values.begin(), values.end(), [&](const auto& known) { return rest.starts_with(known.first); });
      if (value != values.end()) word.replace(start, value->first.size(), value->second);
      start += value == values.end() ? 1 : value->second.size();
    }
  }
  return words;
}

}  // namespace

std::string remark_on_placeholders(const Program& program) {
  if (!program.expand) return "";
  const std::string known = join(std::vector<std::string>(kPlaceholders.begin(), kPlaceholders.end()), ", ");
  for (const auto& argument : program.arguments) {
    if (const auto unknown = find_unknown_placeholder(argument); !unknown.empty())
      return format("--expand does not know {}, and passes it on as it is; it fills in {}", unknown, known);
  }
  const bool is_used =
      std::ranges::any_of(kPlaceholders, [&](auto it) { return has_placeholder(program.arguments, it); });
  return is_used ? "" : format("--expand has no effect, as no argument has one of {}", known);
}

std::string fill_template(std::string_view text, std::initializer_list<TemplateValue> values) {
  std::string filled;
  for (auto dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    filled += text.substr(0, dollar);
    const bool doubled = text.substr(dollar).starts_with("$$");
    text.remove_prefix(dollar + (doubled ? 2 : 1));
    const auto* value = std::find_if(values.begin(), values.end(),
                                     [&](const TemplateValue& known) { return length_of_macro(text, known.name) > 0; });
    if (value == values.end() || doubled) {
      filled += doubled && value == values.end() ? "$$" : "$";
    } else {
      filled += value->text;
      text.remove_prefix(length_of_macro(text, value->name));
    }
  }
  return filled += text;
}

bool uses_placeholder(const Program& program, std::string_view placeholder) {
  const auto uses = [&](const Wrapper& wrapper) { return has_placeholder(wrapper.words, placeholder); };
  return (program.expand && has_placeholder(program.arguments, placeholder)) ||
         std::ranges::any_of(program.wrappers, uses);
}

std::vector<std::string> expand_arguments(const RankContext& context) {
  std::vector<std::string> arguments = arguments_as_under_torchrun(context);
  if (!context.job.program.expand) return arguments;
  if (context.world.resume_from.empty()) drop_option_to_resume(arguments);
  return fill_placeholders(std::move(arguments), placeholder_values(context));
}

bool wraps(const Wrapper& wrapper, int rank) { return !wrapper.ranks || includes(*wrapper.ranks, rank); }

bool is_wrapped(const Program& program, int rank) {
  return std::ranges::any_of(program.wrappers, [rank](const Wrapper& wrapper) { return wraps(wrapper, rank); });
}

std::vector<std::string> expand_wrapper(const RankContext& context, std::vector<std::string> words) {
  Values values = placeholder_values(context);
  values["{attempt}"] = std::to_string(context.world.attempt);
  return fill_placeholders(std::move(words), values);
}

}  // namespace dlrun
