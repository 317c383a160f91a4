// The flags that recipes for Horovod and NCCL give to Open MPI's mpirun, MPICH's mpiexec and horovodrun.

#include <array>
#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"
#include "cli/flag_search.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kPlacesInNode = "slot hwthread core l1cache l2cache l3cache numa socket package board";

std::string set_per_node(Draft& request, Value value) {
  return set_count(request.shape.workers_per_node, value, kMaxWorkersPerNode);
}

std::string deal_to_nodes(Draft& request, Value /*value*/) {
  request.note(format("{}: the workers are spread evenly, but each node's ranks are consecutive", request.flag));
  return set(request.shape.spread, true);
}

std::string set_mapping(Draft& request, Value value) {
  const char* expected = "slot, node or ppr:N:node, or a part of a node such as socket: dlrun counts workers by node";
  const std::string text = to_lower(value);
  const auto parts = split(text, ':');
  std::size_t modifiers = 1;
  if (parts[0] == "ppr") {
    if (parts.size() < 3 || parts[2] != "node" || !set_per_node(request, std::string(parts[1])).empty())
      return expected;
    modifiers = 3;
  } else if (parts[0] == "node") {
    deal_to_nodes(request, value);
  } else if (!parts[0].empty() && !is_one_of(parts[0], kPlacesInNode)) {
    return expected;
  }
  for (; modifiers < parts.size(); ++modifiers) {
    for (const auto modifier : split(parts[modifiers], ',')) {
      if (modifier.starts_with("pe=") && parse_in_range(modifier.substr(3), 1, INT_MAX)) {
        request.binding.cpus = request.binding.cpus.value_or(CpuBind::kGpu);
      } else if (is_one_of(modifier, "oversubscribe nooversubscribe")) {
        request.shape.oversubscribe = modifier == "oversubscribe";
      } else if (modifier == "span") {
        request.shape.spread = true;
      } else {
        return "only the modifiers PE=N, SPAN, OVERSUBSCRIBE and NOOVERSUBSCRIBE";
      }
    }
  }
  return {};
}

std::string check_ranking(Draft& /*request*/, Value value) {
  return is_one_of(to_lower(value), "slot core hwthread fill") ? "" : "slot: dlrun numbers the ranks node by node";
}

std::string set_binding(Draft& request, Value value) {
  const std::string text = to_lower(value);
  const auto parts = split(text, ':');
  const bool plain = parts.size() == 1 || is_one_of(parts[1], "overload-allowed if-supported");
  if (plain && parts[0] == "none") return set(request.binding.cpus, CpuBind::kNone);
  if (plain && parts[0] == "numa") return set(request.binding.cpus, CpuBind::kNuma);
  if (plain && is_one_of(parts[0], "socket package")) return set(request.binding.cpus, CpuBind::kSocket);
  if (plain && is_one_of(parts[0], "core hwthread l1cache l2cache l3cache"))
    return set(request.binding.cpus, CpuBind::kGpu);
  return "none, core, numa or socket";
}

std::string add_exports(Draft& request, Value list, char separator) {
  for (const auto variable : split(list, separator)) {
    if (!variable.empty()) request.exports.emplace_back(variable);
  }
  return {};
}

// Those that steer mpirun itself must steer dlrun, since no library reads them.
std::string set_parameter(Draft& request, Value pair) {
  const std::string name = pair.substr(0, pair.find('='));
  const std::string value = pair.substr(name.size() + 1);
  if (name.empty()) return "a name and a value";
  request.exports.push_back("OMPI_MCA_" + pair);
  if (is_one_of(name, "plm_rsh_agent orte_rsh_agent plm_ssh_agent")) return as_own("--ssh", request, value);
  if (name == "hwloc_base_binding_policy") return set_binding(request, value);
  if (name == "rmaps_base_mapping_policy") return set_mapping(request, value);
  if (name == "rmaps_base_oversubscribe") return set(request.shape.oversubscribe, !is_one_of(value, "0 false"));
  if (name == "mca_base_env_list") {
    add_exports(request, value, ';');
  } else if (is_one_of(name, "plm_rsh_args plm_ssh_args") && !trim(value).empty()) {
    const auto words = split_command(value);
    if (!words) return "ssh's options with their quotes closed";
    request.ssh_options.insert(request.ssh_options.end(), words->begin(), words->end());
  }
  return {};
}

std::string set_prefix(Draft& request, Value value) {
  for (const auto& [name, folder] : {std::pair("PATH", "bin"), std::pair("LD_LIBRARY_PATH", "lib")}) {
    const auto rest = lookup(request.environment, name);
    request.exports.push_back(format("{}={}/{}{}", name, value, folder, rest ? ":" + *rest : ""));
  }
  return value.empty() ? "a directory" : "";
}

std::string set_launcher(Draft& request, Value value) {
  if (value == "slurm") return set(request.via, Via::kSrun);
  if (value == "fork") return set(request.via, Via::kLocal);
  return value == "ssh" ? set(request.via, Via::kSsh) : "ssh, slurm or fork";
}

std::string add_ssh_option(Draft& request, const char* option, Value value) {
  request.ssh_options.emplace_back(option);
  return add(request.ssh_options, value);
}

std::string point_to_dry_run(Draft& request, Value /*value*/) {
  request.note(format("{} prints nothing here; --dry-run shows each rank's node, GPU and cores", request.flag));
  return {};
}

// clang-format off
constexpr auto kFlags = std::to_array<Flag>({
  {"--n --num-proc", "N", "", [](Draft& to, Value value) { return as_own("--np", to, value); }},
  {"--ppn --perhost --npernode", "N", "", set_per_node},
  {"--pernode", "", "", [](Draft& to, Value) { return set(to.shape.workers_per_node, 1); }},
  {"--hosts --host", "LIST", "", [](Draft& to, Value value) { return add(to.hosts, value); }},
  {"-f --hostfile --machinefile", "FILE", "", [](Draft& to, Value value) { return set_text(to.hostfile, value); }},
  {"--map-by", "POLICY", "", set_mapping},
  {"--bynode", "", "", deal_to_nodes},
  {"--rank-by", "POLICY", "", check_ranking},
  {"--bind-to", "POLICY", "", set_binding},
  {"--oversubscribe", "", "", [](Draft& to, Value) { return set(to.shape.oversubscribe, true); }},
  {"--nooversubscribe", "", "", [](Draft& to, Value) { return set(to.shape.oversubscribe, false); }},
  {"--gmca --omca --mca", "NAME VALUE", "", set_parameter},
  {"--pmixmca", "NAME VALUE", "", [](Draft& to, Value pair) { return add(to.exports, "PMIX_MCA_" + pair); }},
  {"--env --genv", "NAME VALUE", "", [](Draft& to, Value pair) { return add(to.exports, pair); }},
  {"--envlist --genvlist", "LIST", "", [](Draft& to, Value value) { return add_exports(to, value, ','); }},
  {"--prefix", "DIR", "", set_prefix},
  {"--wd --wdir", "DIR", "", [](Draft& to, Value value) { return set_text(to.directory, value); }},
  {"--tag-output", "", "", [](Draft& to, Value) { return set(to.style.tag, true); }},
  {"--prepend-rank", "", "", [](Draft& to, Value) { return set(to.style.label, true); }},
  {"--timestamp-output", "", "", [](Draft& to, Value) { return set(to.style.timestamp, true); }},
  {"--output-filename", "DIR", "", [](Draft& to, Value value) { return as_own("--log-dir", to, value); }},
  {"--stdin", "RANK|none", "", [](Draft& to, Value value) { return as_own("--stdin", to, value); }},
  {"--verbose", "", "", [](Draft& to, Value value) { return as_own("--verbose", to, value); }},
  {"--quiet", "", "", [](Draft& to, Value value) { return as_own("--quiet", to, value); }},
  {"--report-bindings", "", "", point_to_dry_run},
  {"--display-map", "", "", point_to_dry_run},
  {"--display-allocation", "", "", point_to_dry_run},
  {"--bootstrap --launcher", "ssh|slurm|fork", "", set_launcher},
  {"--launcher-exec", "COMMAND", "", [](Draft& to, Value value) { return as_own("--ssh", to, value); }},
  {"--iface --network-interface --network-interfaces", "LIST", "",
   [](Draft& to, Value value) { return as_own("--iface", to, value); }},
  {"--ssh-port", "PORT", "", [](Draft& to, Value value) { return add_ssh_option(to, "-p", value); }},
  {"--ssh-identity-file", "FILE", "", [](Draft& to, Value value) { return add_ssh_option(to, "-i", value); }},
  {"--gloo", "", "", [](Draft& to, Value) { return set(to.frameworks.horovod_gloo, true); }},
  {"--byslot --envall --genvall --use-hwthread-cpus --allow-run-as-root", "", "", is_the_default},
});

constexpr auto kRefusals = std::to_array<RefusedFlag>({
  {"--npersocket", "give the workers of a whole node with -npernode, and add -bind-to socket"},
  {"--rankfile --rf --cpu-set --cpu-list --slot-list --cpus-per-proc --cpus-per-rank",
   "dlrun divides the granted cores among the workers; see --cpu-bind and --cpus-per-task"},
  {"--app --configfile", "all workers run one program; let a script choose by RANK"},
  {"--nolocal", "leave this machine out with --exclude"},
  {"--merge-stderr-to-stdout", "add 2>&1 to the command"},
  {"--outfile-pattern --errfile-pattern", "use --log-dir"},
  {"--prepend-pattern --xml", "use --label or --tag-output"},
  {"--envnone --genvnone", "workers get your variables; start dlrun under env -i to have none"},
  {"--timeout", "start dlrun under timeout(1)"},
  {"--enable-recovery --continuous --disable-auto-cleanup", "a rank that fails ends the attempt; see --max-restarts"},
  {"--am --tune --prtemca", "give Open MPI's own parameters with -mca NAME VALUE"},
  {"--preload-binary --preload-files", "the program and its files must be on every node already"},
  {"--path", "put the directory on PATH"},
});

constexpr auto kHorovodRefusals = std::to_array<RefusedFlag>({
  {"--fusion-threshold-mb --cycle-time-ms --cache-capacity --timeline-filename --timeline-mark-cycles --autotune "
   "--autotune-log-file --hierarchical-allreduce --hierarchical-allgather --log-level --config-file",
   "horovodrun only turns it into a HOROVOD_ variable; set that with -x"},
  {"--min-np --max-np --min-num-proc --max-num-proc --host-discovery-script --slots-per-host",
   "Elastic Horovod needs horovodrun's own driver; see --max-restarts and --min-nodes"},
  {"--mpi-args --binding-args", "give those options to dlrun itself"},
});
// clang-format on

bool starts_another_program(const std::vector<std::string>& arguments) {
  for (std::size_t index = 0; index + 1 < arguments.size(); ++index) {
    if (arguments[index] == ":" && is_one_of(arguments[index + 1], "-n -np --np -H -host --host")) return true;
  }
  return false;
}

}  // namespace

std::span<const Flag> mpirun_flags() { return kFlags; }
std::span<const RefusedFlag> mpirun_refusals() { return kRefusals; }
std::span<const RefusedFlag> horovodrun_refusals() { return kHorovodRefusals; }

Result<> settle_mpirun(Draft& draft) {
  if (draft.shape.workers && starts_another_program(draft.program.arguments)) {
    if (draft.speaks(Dialect::kMpirun))
      return Error{"mpirun's ':' between programs does not apply to dlrun", "let a script choose the program by RANK"};
    draft.note("':' and what follows are arguments of the first program; all workers run that one");
  }
  if (!draft.speaks(Dialect::kMpirun) && !draft.typed.contains("-np")) return Done{};
  leave_store_to_rank0(draft);
  if (draft.typed.contains("-p") && draft.names_hosts())
    return Error{"-p is srun's partition here, and means nothing beside named hosts",
                 "for horovodrun's -p, write --ssh-port"};
  if (draft.typed.contains("-N")) draft.note("-N counts nodes here; for mpirun's workers per node, use -npernode");
  if (!draft.ssh_options.empty()) {
    auto command = draft.ssh_command.value_or(TransportOptions().ssh_command);
    command.insert(command.end(), draft.ssh_options.begin(), draft.ssh_options.end());
    draft.ssh_command = std::move(command);
  }
  return Done{};
}

}  // namespace dlrun
