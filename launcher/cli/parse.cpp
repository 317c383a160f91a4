#include "cli/parse.hpp"

#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"
#include "cli/flag_search.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

bool looks_like_flag(std::string_view word) {
  return word.starts_with("--") || (word.starts_with('-') && (find_flag(word) || find_flag(word.substr(0, 2))));
}

bool ends_at_once(const Request& request) {
  return request.action == Request::Action::kHelp || request.action == Request::Action::kVersion;
}

class Parser {
 public:
  Parser(const std::vector<std::string>& words, Draft& draft) : words_(words), draft_(draft) {}

  Result<> parse() {
    Program& program = draft_.program;
    while (next_ < words_.size() && words_[next_].starts_with('-') && program.name.empty()) {
      const std::string& word = words_[next_++];
      if (word == "--") break;
      if (auto taken = take(word); !taken || ends_at_once(draft_)) return taken;
    }
    const bool checks_nodes_only = next_ == words_.size() && draft_.action == Request::Action::kCheck;
    if (program.name.empty() && !checks_nodes_only) {
      if (next_ == words_.size()) return Error{"no program to run", "try: dlrun -g4 train.py, or dlrun --help"};
      program.name = words_[next_++];
    }
    program.arguments.assign(words_.begin() + static_cast<std::ptrdiff_t>(next_), words_.end());
    return Done{};
  }

 private:
  Result<> take(const std::string& word) {
    // torchrun's -m is a switch, which other options may follow.
    if (word == "-m" && next_ < words_.size() && looks_like_flag(words_[next_])) return take("--module");
    const auto equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    if (auto refusal = find_refusal(typed)) return std::move(*refusal);
    // A whole name comes first, or mpirun's -hostfile would be read as -h, and -npernode as -n with a bad number.
    if (!word.starts_with("--") && !find_flag(typed)) {
      const auto taken = take_letters(word, typed);
      // -hostfiel is a slip in a long name, and not -h with more letters.
      return taken || !suggest_flag(typed) ? taken : unknown_option(typed);
    }
    const auto known = find_flag_or_prefix(typed);
    if (!known) return known.error();
    if (equals == std::string::npos) return apply(*known, typed, std::nullopt);
    if (known->flag->value.empty()) return Error{format("{} takes no value", typed), kSeeHelp};
    return apply(*known, typed, word.substr(equals + 1));
  }

  Result<> take_letters(const std::string& word, const std::string& typed) {
    if (word.size() == 1 || find_flag("-" + word)) return unknown_option(typed);
    for (std::size_t index = 1; index < word.size(); ++index) {
      const std::string name{'-', word[index]};
      const auto known = find_flag(name);
      if (!known) return find_refusal(name).value_or(unknown_option(typed));
      const bool attached = !known->flag->value.empty() && index + 1 < word.size();
      auto applied = apply(*known, name, attached ? std::optional(word.substr(index + 1)) : std::nullopt);
      if (!applied || attached) return applied;
    }
    return Done{};
  }

  Result<> apply(KnownFlag known, const std::string& typed, std::optional<std::string> value) {
    const Flag& flag = *known.flag;
    const Error missing{format("{} needs a value: {}", typed, flag.value), kSeeHelp};
    if (!value && !flag.value.empty() && !flag.value_is_optional()) {
      // An empty shell variable, as in `--log-dir $LOGS -n2`, would make the next flag the value.
      if (next_ == words_.size() || (flag.value != "ARG" && looks_like_flag(words_[next_]))) return missing;
      value = words_[next_++];
    } else if (value && value->starts_with("~/") && flag.takes_path()) {
      // The shell does this only at the start of a word.
      if (const auto home = lookup(draft_.environment, "HOME")) value->replace(0, 1, *home);
    }
    if (flag.takes_pair() && value.value_or("").find('=') == std::string::npos) {
      if (next_ == words_.size()) return missing;
      value = format("{}={}", value.value_or(""), words_[next_++]);
    }
    draft_.typed.insert(typed);
    return apply_flag(known, typed, value.value_or(""), draft_);
  }

  const std::vector<std::string>& words_;
  std::size_t next_ = 0;
  Draft& draft_;
};

Result<> check_combinations(const Request& request) {
  const Shape& shape = request.shape;
  if (request.json && request.action == Request::Action::kLaunch) {
    return Error{"--json has nothing to print", "add --dry-run or --check"};
  }
  if (request.binding.virtual_local_rank && request.sees_all_gpus) {
    return Error{"--virtual-local-rank with --gpu-bind all would put every rank on the first GPU",
                 "leave --gpu-bind out"};
  }
  for (const Wrapper& wrapper : request.program.wrappers) {
    const bool is_gdb = name_of(wrapper.words[0]).ends_with("gdb");
    const auto has_commands = [](const std::string& word) { return is_one_of(word, "-batch --batch -ex --ex -x"); };
    const auto reader = request.streams.input_rank;
    const bool has_input = reader && (!wrapper.ranks || includes(*wrapper.ranks, *reader));
    if (is_gdb && std::ranges::none_of(wrapper.words, has_commands) && !has_input)
      return Error{"gdb would wait for commands, but its rank has no input",
                   "add --stdin with that rank, or write 'RANKS:gdb -batch -ex run -ex bt'"};
  }
  if (request.hostfile && !request.hosts.empty()) {
    return Error{"--hostfile and -H both name the hosts", "use one; --include picks hosts from a hostfile"};
  }
  if (request.simulate && (request.names_hosts() || request.via.value_or(Via::kLocal) != Via::kLocal)) {
    return Error{"--simulate makes its own nodes, so it cannot go with --hostfile, -H or --via",
                 "give their number with -N; --via local runs named hosts on this machine"};
  }
  if (shape.gpus_per_node && shape.workers_per_node && shape.gpus_per_node != shape.workers_per_node) {
    return Error{format("-g {} and --nproc-per-node {} disagree", *shape.gpus_per_node, *shape.workers_per_node),
                 "each gives the workers per node; use one"};
  }
  if (shape.gpus_per_node && shape.counted == Counted::kCpus) {
    return Error{"-g and --nproc-per-node cpu disagree", "each gives the workers per node; use one"};
  }
  if (const auto fewest = request.recovery.min_nodes; fewest && shape.nodes && *fewest > *shape.nodes) {
    return Error{format("--min-nodes {} is more than the job's {}", *fewest, count_of(*shape.nodes, "node")),
                 "lower --min-nodes, or raise -N"};
  }
  if (const auto each = shape.per_node();
      each && shape.nodes && shape.workers && std::int64_t{*each} * *shape.nodes != *shape.workers) {
    return Error{format("-n {} is not {} with {} each", *shape.workers, count_of(*shape.nodes, "node"),
                        count_of(*each, "worker")),
                 "two of the three counts are enough"};
  }
  return Done{};
}

// Workers that are launchers multiply each other.
void note_stacked_launcher(Draft& draft) {
  const Program& program = draft.program;
  const auto& words = program.arguments;
  std::string name = name_of(program.name);
  if (name.starts_with("python") && words.size() > 1 && words[0] == "-m") name = words[1];
  const bool launches =
      is_one_of(name, "torchrun mpirun mpiexec deepspeed horovodrun torch.distributed.run torch.distributed.launch") ||
      (name == "accelerate" && !words.empty() && words[0] == "launch");
  const Shape& shape = draft.shape;
  if (!launches || shape.per_node() == 1 || shape.workers == shape.nodes.value_or(1)) return;
  draft.note(
      format("every worker runs {0}, which starts workers of its own; leave {0} out, or add --nproc-per-node 1", name));
}

void draw_conclusions(Request& request) {
  request.binding.one_gpu |= request.binding.virtual_local_rank;
  request.shape.pretend_gpus = request.simulate;
  if (request.shape.gpus_per_node) request.shape.counted.reset();
  auto& named = request.shape.named_ranks;
  named.push_back({"--writer", request.output.writer_rank});
  if (const auto rank = request.streams.input_rank) named.push_back({"--stdin", *rank});
  for (const auto& range : request.streams.shown_ranks.value_or(RankSet()))
    named.push_back({"--show-ranks", range.first});
  for (const auto& wrapper : request.program.wrappers) {
    for (const auto& range : wrapper.ranks.value_or(RankSet())) named.push_back({"--wrap", range.first});
  }
}

}  // namespace

Result<Request> parse_command_line(const std::vector<std::string>& words) {
  Draft draft;
  Request& request = draft;
  if (auto parsed = Parser(words, draft).parse(); !parsed) return parsed.error();
  if (ends_at_once(request)) return std::move(request);
  for (const auto step : {read_torchrun_variables, settle_torchrun, settle_mpirun, settle_srun}) {
    if (auto settled = step(draft); !settled) return settled.error();
  }
  if (draft.given.contains("--original-env"))
    return Error{"--original-env must be the first word, and the only option",
                 "try: dlrun --original-env sbatch job.sh"};
  if (auto valid = check_combinations(request); !valid) return valid.error();
  note_stacked_launcher(draft);
  draw_conclusions(request);
  const bool provisions = !request.setup.empty() || !request.sync.directory.empty() ||
                          !request.container.image.empty() || !request.pyxis_options.empty();
  if (provisions && !draft.given.contains("--start-timeout"))
    request.timeouts.provision = kHour - request.timeouts.start;
  return std::move(request);
}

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

// They would make the help longer than two screens.
constexpr std::string_view kRareFlags =
    "--remote-dlrun --virtual-local-rank --store --horovod-gloo --tf-config --original-env";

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
  std::string rare;
  for (const auto& flag : own_flags()) {
    for (const auto& [first, heading] : kHeadings) {
      if (first == flag.last_name()) text += format("{}:\n", heading);
    }
    (is_one_of(flag.last_name(), kRareFlags) ? rare : text) += line_of(flag);
  }
  if (with_peers) {
    text += "Rarely needed:\n" + rare;
    text += list_peer("Flags of torchrun", torchrun_flags()) + list_peer("Flags of srun", srun_flags()) +
            list_peer("Flags of mpirun, with one hyphen or two", mpirun_flags());
  }
  return text + "\nThe flags of torchrun, and most of mpirun's and srun's, work too. See man dlrun.\n";
}

}  // namespace dlrun
