#include "variables/placeholders.hpp"

#include <algorithm>
#include <map>

namespace dlrun {

bool uses_placeholder(const Program& program, std::string_view placeholder) {
  return program.expand && std::any_of(program.arguments.begin(), program.arguments.end(), [&](const auto& argument) {
           return argument.find(placeholder) != std::string::npos;
         });
}

// One pass, so that braces in a path are not expanded in turn.
std::vector<std::string> expand_arguments(const Seat& seat) {
  std::vector<std::string> arguments = seat.job.program.arguments;
  if (!seat.job.program.expand) return arguments;
  const std::map<std::string_view, std::string> values = {{"{output_dir}", seat.job.output.directory},
                                                          {"{rank_dir}", rank_directory(seat.job, seat.rank())},
                                                          {"{resume}", seat.world.resume_from},
                                                          {"{rank}", std::to_string(seat.rank())},
                                                          {"{local_rank}", std::to_string(seat.local_rank)}};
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
