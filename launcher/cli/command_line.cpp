#include "cli/command_line.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostNames = 64;

// Such variables suit a program to its node, and say nothing about the job.
bool describes_node(std::string_view name) {
  const auto prefixes = split_words("CUDA_ NCCL_ GLOO_ TP_ UCX_ FI_ OMP_ MKL_ LD_");
  return is_device_mask(name) || name.ends_with("PATH") || name.ends_with("HOME") || name == "TMPDIR" ||
         std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

std::vector<int> own_ranks(const JoinOptions& options, const Environment& environment) {
  if (!options.is_dynamic) return {options.node_rank.value_or(0)};
  // c10d chooses the order later, but the script may be given the number that its starter has for the node.
  std::vector<int> ranks;
  if (options.node_rank) ranks.push_back(*options.node_rank);
  for (const auto name : split_words("NODE_RANK GROUP_RANK RANK SLURM_NODEID SLURM_PROCID SLURM_ARRAY_TASK_ID "
                                     "JOB_COMPLETION_INDEX AWS_BATCH_JOB_NODE_INDEX SKYPILOT_NODE_RANK")) {
    if (const auto rank = parse_in_range(lookup(environment, name).value_or(""), 0, kMaxHosts)) ranks.push_back(*rank);
  }
  return ranks;
}

// The first node often calls the master "localhost", and a shell has put the home folder in the place of ~.
std::vector<std::string> own_names(const JoinOptions& options, const std::string& host,
                                   const Environment& environment) {
  std::vector<std::string> names{options.endpoint_host.value_or(options.master_address.value_or("127.0.0.1")),
                                 lookup(environment, "HOME").value_or("")};
  for (const std::string& name : {host, own_host_name()})
    names.insert(names.end(), {name, name.substr(0, name.find('.'))});
  for (const auto& interface : list_unranked_interfaces()) names.push_back(interface.address);
  std::erase_if(names, [](const std::string& name) { return name.empty() || name == "/"; });
  return names;
}

// A place outside the word counts as a blank.
unsigned char letter_at(std::string_view word, std::size_t place) { return place < word.size() ? word[place] : ' '; }
bool is_digit(std::string_view word, std::size_t place) { return std::isdigit(letter_at(word, place)) != 0; }

// The end of the node's rank, if that stands at `start`. The 1 in 10 or in 0.1 is not one.
std::optional<std::size_t> end_of_rank(std::string_view word, std::size_t start, const CommandLine& line) {
  if (is_digit(word, start - 1) || (letter_at(word, start - 1) == '.' && is_digit(word, start - 2)))
    return std::nullopt;
  std::size_t end = start;
  while (is_digit(word, end)) ++end;
  if (letter_at(word, end) == '.' && is_digit(word, end + 1)) return std::nullopt;
  const auto number = parse_in_range(word.substr(start, end - start), 0, kMaxHosts);
  return number && std::ranges::count(line.own_ranks, *number) > 0 ? std::optional(end) : std::nullopt;
}

std::set<std::size_t> ends_of_names(std::string_view word, std::size_t start, const CommandLine& line) {
  std::set<std::size_t> ends;
  if (std::isalnum(letter_at(word, start - 1)) != 0) return ends;
  for (std::size_t index = 0; index < std::min(line.own_names.size(), kMostNames); ++index) {
    const std::string& name = line.own_names[index];
    if (!name.empty() && word.substr(start).starts_with(name) &&
        std::isalnum(letter_at(word, start + name.size())) == 0)
      ends.insert(start + name.size());
  }
  return ends;
}

// Walks both words at once. A step is a letter that they share, or a rank or a name in each.
bool are_alike(std::string_view left, const CommandLine& own, std::string_view right, const CommandLine& other) {
  std::set<std::pair<std::size_t, std::size_t>> reached{{0, 0}};
  while (!reached.empty()) {
    const auto [here, there] = reached.extract(reached.begin()).value();
    if (left.substr(here) == right.substr(there)) return true;
    if (here == left.size() || there == right.size()) continue;
    if (left[here] == right[there]) reached.emplace(here + 1, there + 1);
    if (const auto end = end_of_rank(left, here, own)) {
      if (const auto other_end = end_of_rank(right, there, other)) reached.emplace(*end, *other_end);
    }
    for (const std::size_t end : ends_of_names(left, here, own)) {
      for (const std::size_t other_end : ends_of_names(right, there, other)) reached.emplace(end, other_end);
    }
  }
  return false;
}

}  // namespace

CommandLine own_command_line(const Request& request, const std::string& host, const Environment& environment) {
  const Program& program = request.program;
  std::vector<std::string> words{program.is_module                ? "-m " + program.name
                                 : program.name.starts_with("./") ? program.name.substr(2)
                                                                  : program.name};
  words.insert(words.end(), program.arguments.begin(), program.arguments.end());
  if (request.directory) words.push_back("--chdir " + *request.directory);
  for (const auto& path : request.env_files) words.push_back("--env-file " + path);
  for (const auto& word : std::set(request.exports.begin(), request.exports.end())) {
    const auto equals = word.find('=');
    if (equals != std::string::npos && !describes_node(word.substr(0, equals))) words.push_back("-x " + word);
  }
  return {std::move(words), own_ranks(request.join, environment), own_names(request.join, host, environment)};
}

std::optional<std::size_t> first_difference(const CommandLine& own, const CommandLine& other) {
  const std::size_t shared = std::min(own.words.size(), other.words.size());
  for (std::size_t index = 0; index < shared; ++index) {
    if (!are_alike(own.words[index], own, other.words[index], other)) return index;
  }
  return own.words.size() == other.words.size() ? std::nullopt : std::optional(shared);
}

}  // namespace dlrun
