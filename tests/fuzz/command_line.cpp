// The command line, and the small languages of its values.

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "bootstrap/remote_command.hpp"
#include "cli/flags.hpp"
#include "cli/parse.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

// One word a line.
bool run_command_line(std::string_view input) {
  Strings words = split_strings(input.substr(0, input.find('\0')), '\n');
  const auto request = parse_command_line(words);
  if (!request) return refused(request.error());
  for (const auto& note : request->notes) refused({note.text});
  if (request->action != Request::Action::kLaunch && request->action != Request::Action::kDryRun) return true;
  const Shape& shape = request->shape;
  DLRUN_EXPECT(shape.nodes.value_or(1) >= 1 && shape.nodes.value_or(1) <= kMaxHosts);
  DLRUN_EXPECT(shape.workers.value_or(1) >= 1 && shape.workers.value_or(1) <= kMaxRanks);
  DLRUN_EXPECT(shape.per_node().value_or(1) >= 1 && shape.per_node().value_or(1) <= kMaxWorkersPerNode);

  // Options have ended: one more word is the program's, whatever it looks like.
  Strings arguments = request->program.arguments;
  arguments.push_back(words.emplace_back("--help"));
  const auto longer = parse_command_line(words);
  DLRUN_EXPECT(longer && longer->action == request->action && longer->program.name == request->program.name);
  DLRUN_EXPECT(longer->program.arguments == arguments);
  return true;
}

// Every flag of the tables, with the first of some values that it takes.
Strings command_lines() {
  Strings lines{
      "-N2\n-g4\n--label\ntrain.py\n--lr\n1", "--nnodes=1:2\n--nproc_per_node\n2\n--rdzv-conf\ntimeout=5\n-m\nmodule",
      "-np\n4\n-H\na:2,b:2\n-mca\nbtl\ntcp\n-x\nA=1\n--\nprogram", "--dry-run\n--json\n--iface\n10.0.0.0/8,ib0\np"};
  for (const auto table : {own_flags(), torchrun_flags(), srun_flags(), mpirun_flags()}) {
    for (const Flag& flag : table) {
      for (const char* value : {"", "=2", "=0", "=none", "=a=b", "=a:1", "=USR1"}) {
        const std::string line = std::string(flag.last_name()) + value + "\nprogram\nargument";
        if (!parse_command_line(split_strings(line, '\n'))) continue;
        lines.push_back(line);
        break;
      }
    }
  }
  return lines;
}

bool run_option_values(std::string_view input) {
  const auto span = parse_duration(input);
  if (span) DLRUN_EXPECT(*span >= 0 && parse_duration(describe_duration(*span)).value_or(*span) == *span);
  const auto ranks = parse_rank_set(input);
  for (const auto& range : ranks.value_or(RankSet())) {
    DLRUN_EXPECT(range.first >= 0 && range.last <= kMaxRanks && includes(*ranks, range.first));
  }
  if (const auto filter = InterfaceFilter::parse(input)) {
    // More patterns admit no less.
    const auto wider = InterfaceFilter::parse(std::string(input) + ",eth9");
    for (const Interface& interface : {Interface{"ib0", "10.1.2.3", 16}, Interface{"eth0", "fd00::1", 64}}) {
      DLRUN_EXPECT(filter->empty() || !filter->admits(interface) || (wider && wider->admits(interface)));
    }
  }
  const auto words = split_command(input);
  if (!words) return refused(words.error());
  if (std::any_of(words->begin(), words->end(), [](const auto& word) { return word.empty(); })) return true;
  const auto again = split_command(join_for_any_shell(*words));
  DLRUN_EXPECT(again && *again == *words);
  return true;
}

}  // namespace

Targets command_line_targets() {
  return {{"command_line", run_command_line, command_lines()},
          {"option_values",
           run_option_values,
           {"1.5s", "500ms", "0,4-7", "ib0,10.0.0.0/8,fd00::/64", R"(ssh -o 'A=b c' "-i" d\ e)"}}};
}

}  // namespace dlrun::fuzz
