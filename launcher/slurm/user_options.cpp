#include "slurm/user_options.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

struct Refusal {
  std::string_view options;
  std::string_view hint;
};

constexpr std::array kRefusals = {
    Refusal{"-N --nodes", "give the number of nodes to dlrun itself, with -N"},
    Refusal{"-n --ntasks --ntasks-per-node --tasks-per-node --ntasks-per-gpu --multi-prog",
            "srun starts one agent on each node; give the number of workers to dlrun, with -g, -n or --nproc-per-node"},
    Refusal{
        "--gpus-per-task --tres-per-task --gpu-bind --tres-bind --cpu-bind",
        "one agent holds a node's share and divides it among the workers; see dlrun's -g, --gpu-bind and --cpu-bind"},
    Refusal{"-i --input -o --output -e --error -l --label -u --unbuffered --pty",
            "srun's streams belong to dlrun's agents; for the workers', see dlrun's --label, --log-dir and --stdin"},
};

bool is_among(std::string_view option, std::string_view options) {
  const auto names = split_words(options);
  return std::find(names.begin(), names.end(), option) != names.end();
}

struct Option {
  std::string_view name;
  std::string_view value;  // Empty unless it is in the same word.
};

Option split_option(std::string_view word) {
  if (!word.starts_with("--")) return {word.substr(0, 2), word.substr(2)};
  const auto equals = word.find('=');
  if (equals == std::string_view::npos) return {word, ""};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

bool is_option(std::string_view word) { return word.size() > 1 && word.starts_with('-') && word != "--"; }

// Shards and MPS are parts of a GPU, which Slurm does not grant together with whole ones.
bool names_gpus(std::string_view resources) {
  const auto items = split(resources, ',');
  return std::any_of(items.begin(), items.end(), [](std::string_view item) {
    if (item.starts_with("gres/") || item.starts_with("gres:")) item.remove_prefix(std::string_view("gres/").size());
    return is_among(item.substr(0, item.find_first_of(":=")), "gpu shard mps none");
  });
}

void note_option(UserOptions& user, Option option) {
  const auto is = [&](std::string_view options) { return is_among(option.name, options); };
  if (is("-c --cpus-per-task --cpus-per-gpu")) user.sets_cpus = true;
  if (is("--mem --mem-per-cpu --mem-per-gpu")) user.sets_memory = true;
  if (is("-G --gpus --gpus-per-node --gpus-per-socket")) user.sets_gpus = true;
  if (is("--gres") && names_gpus(option.value)) user.sets_gpus = true;
  if (is("--gres")) user.sets_gres = true;
}

}  // namespace

Result<UserOptions> read_user_options(const std::vector<std::string>& arguments, const Environment& environment) {
  UserOptions user;
  if (const auto gres = lookup(environment, "SLURM_GRES")) note_option(user, {"--gres", *gres});
  if (lookup(environment, "SLURM_GPUS_PER_NODE")) user.sets_gpus = true;
  for (const char* name : {"SLURM_CPUS_PER_GPU", "SRUN_CPUS_PER_TASK"}) {
    if (lookup(environment, name)) user.sets_cpus = true;
  }

  const auto sharing = environment.find("SLURM_EXCLUSIVE");
  bool exclusive = sharing != environment.end() && (sharing->second.empty() || sharing->second == "exclusive");

  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    // srun would take a stray word for the program to run.
    if (!is_option(word)) {
      return Error{format("--slurm-arg {} is not an option of srun", quote(word)),
                   "write each option with its value, as in --slurm-arg=--partition=gpu"};
    }
    Option option = split_option(word);
    for (const auto& refusal : kRefusals) {
      if (!is_among(option.name, refusal.options)) continue;
      return Error{format("--slurm-arg {} cannot be passed to srun", quote(word)), std::string(refusal.hint)};
    }
    if (option.name == word && index + 1 < arguments.size() && !is_option(arguments[index + 1])) {
      option.value = arguments[++index];
    }
    note_option(user, option);
    if (word == "--exclusive" || word == "--exclusive=exclusive") exclusive = true;
  }
  if (exclusive && !user.sets_cpus) {
    return Error{"srun --exclusive would reserve whole nodes but confine each worker to one CPU",
                 "add --slurm-arg=--cpus-per-task=N with a node's CPUs, or run dlrun under salloc --exclusive"};
  }
  return user;
}

}  // namespace dlrun
