#include "variables/placeholders.hpp"

#include <algorithm>
#include <cctype>
#include <map>

namespace dlrun {
namespace {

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

}  // namespace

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
  return program.expand && std::any_of(program.arguments.begin(), program.arguments.end(), [&](const auto& argument) {
           return argument.find(placeholder) != std::string::npos;
         });
}

// One pass, so that braces in a path are not expanded in turn.
std::vector<std::string> expand_arguments(const RankContext& context) {
  std::vector<std::string> arguments = arguments_as_under_torchrun(context);
  if (!context.job.program.expand) return arguments;
  const std::map<std::string_view, std::string> values = {{"{output_dir}", context.job.output.directory},
                                                          {"{rank_dir}", rank_directory(context.job, context.rank())},
                                                          {"{resume}", context.world.resume_from},
                                                          {"{rank}", std::to_string(context.rank())},
                                                          {"{local_rank}", std::to_string(context.local_rank)}};
  for (auto& argument : arguments) {
    for (auto start = argument.find('{'); start != std::string::npos; start = argument.find('{', start)) {
      const std::string_view rest = std::string_view(argument).substr(start);
      const auto value =
          std::find_if(values.begin(), values.end(), [&](const auto& known) { return rest.starts_with(known.first); });
      if (value != values.end()) argument.replace(start, value->first.size(), value->second);
      start += value == values.end() ? 1 : value->second.size();
    }
  }
  return arguments;
}

}  // namespace dlrun
