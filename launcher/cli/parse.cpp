#include "cli/parse.hpp"

#include <algorithm>
#include <numeric>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/flags.hpp"

namespace dlrun {
namespace {

constexpr const char* kSeeHelp = "dlrun --help lists the options; those for the program go after its name";

std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == right[column - 1] ? 0 : 1);
      diagonal = std::exchange(row[column], std::min({replaced, row[column] + 1, row[column - 1] + 1}));
    }
  }
  return row.back();
}

Error unknown_option(std::string_view name) {
  constexpr std::size_t kFarthest = 2;
  std::string hint = kSeeHelp;
  std::size_t best = kFarthest + 1;
  for (const auto& flag : all_flags()) {
    if (flag.long_name.empty() || name.size() <= 4) continue;
    const std::size_t distance = flag.long_name.starts_with(name) ? kFarthest : edit_distance(name, flag.long_name);
    if (distance >= best) continue;
    best = distance;
    hint = format("did you mean {}?", flag.long_name);
  }
  return {format("unknown option {}", quote(name)), hint};
}

const Flag* find_flag(std::string_view name) {
  const auto flags = all_flags();
  const auto found = std::find_if(flags.begin(), flags.end(),
                                  [&](const Flag& flag) { return flag.short_name == name || flag.long_name == name; });
  return found == flags.end() ? nullptr : &*found;
}

bool looks_like_flag(std::string_view word) {
  return word.starts_with("--") || (word.size() >= 2 && word[0] == '-' && find_flag(word.substr(0, 2)) != nullptr);
}

// No abbreviations: one that works today would turn ambiguous with the next flag.
class Parser {
 public:
  explicit Parser(const std::vector<std::string>& words) : words_(words) {}

  Result<Request> parse() {
    while (next_ < words_.size() && words_[next_].starts_with('-') && !request_.program.is_module) {
      const std::string& word = words_[next_++];
      if (word == "--") break;
      const bool is_long = word.starts_with("--") || word == "-np" || word.starts_with("-np=");
      if (auto taken = is_long ? take_long(word) : take_short(word); !taken) return taken.error();
      if (request_.action == Request::Action::kHelp || request_.action == Request::Action::kVersion) return request_;
    }
    if (!request_.program.is_module) {
      if (next_ == words_.size()) return Error{"no program to run", "try: dlrun -g4 train.py, or dlrun --help"};
      request_.program.name = words_[next_++];
    }
    request_.program.arguments.assign(words_.begin() + static_cast<std::ptrdiff_t>(next_), words_.end());
    return request_;
  }

 private:
  Result<> take_long(const std::string& word) {
    const auto equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    std::string name = typed == "-np" ? "--np" : typed;
    std::replace(name.begin(), name.end(), '_', '-');
    const Flag* flag = find_flag(name);
    if (flag == nullptr) return unknown_option(typed);
    if (equals == std::string::npos) return apply(*flag, typed, std::nullopt);
    if (flag->value.empty()) return Error{format("{} takes no value", typed), kSeeHelp};
    return apply(*flag, typed, word.substr(equals + 1));
  }

  Result<> take_short(const std::string& word) {
    // Otherwise -hostfile would be read as -h, and -npernode as -n with a bad number.
    if (word.size() == 1 || find_flag("-" + word) != nullptr) return unknown_option(word);
    for (std::size_t index = 1; index < word.size(); ++index) {
      const std::string name{'-', word[index]};
      const Flag* flag = find_flag(name);
      if (flag == nullptr) return unknown_option(word);
      const bool attached = !flag->value.empty() && index + 1 < word.size();
      auto applied = apply(*flag, name, attached ? std::optional(word.substr(index + 1)) : std::nullopt);
      if (!applied || attached) return applied;
    }
    return Done{};
  }

  Result<> apply(const Flag& flag, const std::string& typed, std::optional<std::string> value) {
    if (!value && !flag.value.empty()) {
      // An empty shell variable, as in `--log-dir $LOGS -n2`, would make the next flag the value.
      const bool is_flag = next_ < words_.size() && flag.long_name != "--slurm-arg" && looks_like_flag(words_[next_]);
      if (next_ == words_.size() || is_flag) return Error{format("{} needs a value: {}", typed, flag.value), kSeeHelp};
      value = words_[next_++];
    }
    const std::string expected = flag.apply(request_, value.value_or(""));
    if (expected.empty()) return Done{};
    return Error{format("{} cannot be {}", typed, quote(value.value_or(""))), format("give {}", expected)};
  }

  const std::vector<std::string>& words_;
  std::size_t next_ = 0;
  Request request_;
};

Result<> check_combinations(const Request& request) {
  const Shape& shape = request.shape;
  if (request.json && request.action == Request::Action::kLaunch) {
    return Error{"--json has nothing to print", "add --dry-run"};
  }
  if (request.binding.virtual_local_rank && request.sees_all_gpus) {
    return Error{"--virtual-local-rank with --gpu-bind all would put every rank on the first GPU",
                 "leave --gpu-bind out"};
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
  if (const auto each = shape.per_node();
      each && shape.nodes && shape.workers && std::int64_t{*each} * *shape.nodes != *shape.workers) {
    return Error{format("-n {} is not {} with {} each", *shape.workers, count_of(*shape.nodes, "node"),
                        count_of(*each, "worker")),
                 "two of the three counts are enough"};
  }
  return Done{};
}

}  // namespace

Result<Request> parse_command_line(const std::vector<std::string>& words) {
  auto request = Parser(words).parse();
  if (!request || request->action == Request::Action::kHelp || request->action == Request::Action::kVersion) {
    return request;
  }
  if (auto valid = check_combinations(*request); !valid) return valid.error();
  request->binding.one_gpu |= request->binding.virtual_local_rank;
  request->shape.pretend_gpus = request->simulate;
  auto& named = request->shape.named_ranks;
  named.push_back({"--writer", request->output.writer_rank});
  if (const auto rank = request->streams.input_rank) named.push_back({"--stdin", *rank});
  for (const auto& range : request->streams.shown_ranks.value_or(RankSet()))
    named.push_back({"--show-ranks", range.first});
  return request;
}

}  // namespace dlrun
