#include "cli/help.hpp"

#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/flag_search.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kIntroduction = R"(Usage: dlrun [OPTIONS] [--] PROGRAM [ARGS...]
Start one worker per GPU on every node, and supervise them as one job.

Examples:
  dlrun -N2 -g4 train.py                in sbatch, in salloc, or on a login node
  dlrun --hostfile hosts -g8 train.py   over ssh
  dlrun --simulate -N2 -g4 train.py     the same job on this machine

)";

// Each stands before this flag.
constexpr auto kHeadings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"--nodes", "Workers"},
    {"--hostfile", "Nodes"},
    {"--gpu-bind", "What a worker gets"},
    {"--label", "Input and output"},
    {"--output-dir", "Checkpoints and files"},
    {"--grace", "Time limits and recovery"},
    {"--store", "Frameworks"},
    {"--report", "Other options"},
});

// Leaves out the names that an earlier table has taken.
std::string line_of(const Flag& flag) {
  std::vector<std::string> names;
  for (const auto name : split_words(flag.names)) {
    if (find_flag(name).value().flag == &flag) names.emplace_back(name);
  }
  if (names.empty()) return "";
  const bool apart = !flag.value.empty() && !flag.value_is_optional();
  const std::string usage = format("{}{}{}", join(names, ", "), apart ? " " : "", flag.value);
  return flag.help.empty() ? format("  {}\n", usage) : format("  {:24}  {}\n", usage, flag.help);
}

std::string list_peer(std::string_view heading, std::span<const Flag> flags) {
  std::string text = format("{}:\n", heading);
  for (const auto& flag : flags) text += line_of(flag);
  return text;
}

}  // namespace

std::string help_text(bool with_peers) {
  std::string text(kIntroduction);
  for (const auto& flag : own_flags()) {
    for (const auto& [first, heading] : kHeadings) {
      if (first == flag.last_name()) text += format("{}:\n", heading);
    }
    text += line_of(flag);
  }
  if (with_peers) {
    text += list_peer("Flags of torchrun", torchrun_flags()) + list_peer("Flags of srun", srun_flags()) +
            list_peer("Flags of mpirun, with one hyphen or two", mpirun_flags());
  }
  return text + "\nThe flags of torchrun, and most of mpirun's and srun's, work too. See man dlrun.\n";
}

}  // namespace dlrun
