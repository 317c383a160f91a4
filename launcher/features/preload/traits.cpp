#include "features/preload/traits.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr const char* kProgram = "=program";
constexpr const char* kArguments = "=arguments";
constexpr const char* kCpus = "=cpus";

}  // namespace

Traits traits_of(const RankStart& rank, std::size_t head) {
  const auto& words = rank.command.arguments;
  Traits traits = rank.command.environment;
  traits.erase("DLRUN_GUARD");  // The write guard reads it again in each rank.
  traits.erase("PATH");         // A spare's lacks only the links to Slurm's commands.
  traits[kProgram] = rank.command.path + as_list({words.begin(), words.begin() + static_cast<std::ptrdiff_t>(head)});
  traits[kArguments] = argument_list(rank, head);
  traits[kCpus] = cpu_list(rank);
  return traits;
}

std::set<std::string> differences(const Traits& one, const Traits& other) {
  std::set<std::string> names;
  for (const auto& [name, value] : one) {
    if (const auto found = other.find(name); found == other.end() || found->second != value) names.insert(name);
  }
  for (const auto& [name, value] : other) {
    if (!one.contains(name)) names.insert(name);
  }
  return names;
}

std::set<std::string> personal_traits(const std::vector<RankStart>& ranks, std::size_t head) {
  std::set<std::string> names{"RANK",   "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "PMIX_RANK", "PMI_RANK",
                              "PMI_ID", "HOROVOD_RANK"};
  const Traits first = traits_of(ranks.front(), head);
  for (const auto& rank : ranks) names.merge(differences(first, traits_of(rank, head)));
  return names;
}

std::set<std::string> passing_variables(const RankStart& rank) {
  std::set<std::string> names{"DLRUN_ATTEMPT",
                              "DLRUN_RESUME_FROM",
                              "DLRUN_SCRATCH",
                              "DLRUN_SOCKET",
                              "HOROVOD_GLOO_RENDEZVOUS_PORT",
                              "JAX_COORDINATOR_ADDRESS",
                              "MASTER_PORT",
                              "OMPI_MCA_orte_hnp_uri",
                              "PMIX_NAMESPACE",
                              "PMI_PORT",
                              "TF_CONFIG",
                              "TORCHELASTIC_ERROR_FILE",
                              "TORCHELASTIC_RESTART_COUNT"};
  for (const auto& [name, value] : rank.command.environment) {
    if (name.starts_with("PMI")) names.insert(name);
  }
  return names;
}

bool is_read_unseen(const std::string& trait) {
  static constexpr std::array kPrefixes{kProgram,  "PYTHON", "LD_",  "LC_",   "LANG", "TZ",
                                        "MALLOC_", "GLIBC_", "OMP_", "GOMP_", "KMP_"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(), [&](const char* prefix) { return trait.starts_with(prefix); });
}

std::string describe_read(const std::string& trait) {
  if (trait == kCpus) return "binds threads to CPUs, and each rank has other CPUs";
  const std::string name = trait == kArguments ? "sys.argv" : trait == kProgram ? "the program" : printable(trait);
  return format("reads {}, which differs from rank to rank", name);
}

std::string as_list(const std::vector<std::string>& items) {
  std::string list;
  for (const auto& item : items) list.append(item).push_back('\0');
  return list;
}

std::string variable_list(const RankStart& rank) {
  std::string list;
  for (const auto& [name, value] : rank.command.environment) list.append(name + '=').append(value).push_back('\0');
  return list;
}

std::string argument_list(const RankStart& rank, std::size_t head) {
  const auto& words = rank.command.arguments;
  return as_list({words.begin() + static_cast<std::ptrdiff_t>(head), words.end()});
}

std::string cpu_list(const RankStart& rank) {
  std::string list;
  for (const int cpu : rank.cpus.empty() ? own_cpus() : rank.cpus) list.append(std::to_string(cpu)).push_back('\0');
  return list;
}

}  // namespace dlrun
