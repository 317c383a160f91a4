#include "cli/flags.hpp"

#include <array>
#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "transports/remote_command.hpp"

namespace dlrun {
namespace {

using Value = const std::string&;

template <typename Field, typename Setting>
std::string set(Field& field, Setting setting) {
  field = std::move(setting);
  return {};
}

template <typename Field>
std::string set_text(Field& field, Value value) {
  return value.empty() ? "a value" : set(field, value);
}

std::string add(std::vector<std::string>& list, Value value) {
  list.push_back(value);
  return value.empty() ? "a value" : "";
}

std::string set_count(std::optional<int>& field, Value value, int most) {
  field = parse_in_range(value, 1, most);
  return field ? "" : format("a whole number from 1 to {}", most);
}

std::string set_duration(Milliseconds& field, Value value, Milliseconds least) {
  const auto span = parse_duration(value);
  if (span && *span >= least) return set(field, *span);
  return format("a time such as 500ms, 30s, 5m or 2h{}", least > 0 ? ", of at least " + describe_duration(least) : "");
}

std::string set_via(Request& request, Value value) {
  for (const Via via : {Via::kLocal, Via::kSsh, Via::kSrun}) {
    if (value == name_of(via)) return set(request.via, via);
  }
  return "local, ssh or srun";
}

std::string set_ssh(Request& request, Value value) {
  auto words = split_command(value);
  if (!words) return "a command with its quotes closed";
  const auto home = lookup(current_environment(), "HOME");
  for (auto& word : *words) {
    const bool detaches = word == "-n" || word == "-f" || word == "-N";
    if (detaches && name_of(words->front()) == "ssh")
      return format("it without {}: dlrun talks to the node over ssh's stdin", word);
    if (home && word.starts_with("~/")) word.replace(0, 1, *home);
  }
  return set(request.ssh_command, std::move(*words));
}

std::string set_remote_dlrun(Request& request, Value value) {
  const bool usable = !value.starts_with('-') && value.find('\n') == std::string::npos;
  return usable ? set_text(request.remote_dlrun, value) : "the path of dlrun on the nodes";
}

std::string set_interfaces(Request& request, Value value) {
  auto filter = InterfaceFilter::parse(value);
  return filter ? set(request.interfaces, std::move(*filter)) : "a name such as ib0, or a block such as 10.1.0.0/16";
}

std::string set_shown_ranks(Request& request, Value value) {
  request.streams.shown_ranks = value == "none" ? RankSet() : parse_rank_set(value);
  return request.streams.shown_ranks ? "" : "ranks such as 0,4-7, or none";
}

std::string set_input_rank(Request& request, Value value) {
  request.streams.input_rank = parse_in_range(value, 0, kMaxRanks);
  return request.streams.input_rank || value == "none" ? "" : "a rank, or none";
}

std::string set_writer(Request& request, Value value) {
  const auto rank = parse_in_range(value, 0, kMaxRanks);
  request.output.writer_rank = rank.value_or(0);
  request.writer_host = rank ? std::nullopt : std::optional(value);
  return value.empty() || value.starts_with('-') ? "a rank or a host" : "";
}

std::string set_keep_best(Request& request, Value value) {
  request.output.retention.best = parse_keep_best(value);
  return request.output.retention.best ? "" : "N:METRIC:min or N:METRIC:max, as in 3:loss:min";
}

std::string set_gpu_bind(Request& request, Value value) {
  request.binding.one_gpu = value == "one";
  request.sees_all_gpus = value == "all";
  return value == "one" || value == "all" ? "" : "all or one";
}

std::string set_cpu_bind(Request& request, Value value) {
  if (value == "gpu") return set(request.binding.cpus, CpuBind::kGpu);
  if (value == "numa") return set(request.binding.cpus, CpuBind::kNuma);
  return value == "none" ? set(request.binding.cpus, CpuBind::kNone) : "gpu, numa or none";
}

std::string set_module(Request& request, Value value) {
  request.program.is_module = true;
  return set_text(request.program.name, value);
}

constexpr Milliseconds kShortestTimeout = 100;

// clang-format off
constexpr auto kFlags = std::to_array<Flag>({
  {"-N", "--nodes", "N", "nodes (default: all that are offered)",
   [](Request& to, Value value) { return set_count(to.shape.nodes, value, kMaxHosts); }},
  {"-g", "--gpus-per-node", "N", "workers per node, one GPU each (default: every GPU)",
   [](Request& to, Value value) { return set_count(to.shape.gpus_per_node, value, kMaxWorkersPerNode); }},
  {"", "--nproc-per-node", "N", "workers per node, GPUs or not",
   [](Request& to, Value value) { return set_count(to.shape.workers_per_node, value, kMaxWorkersPerNode); }},
  {"-n", "--np", "N", "workers in all; also -np",
   [](Request& to, Value value) { return set_count(to.shape.workers, value, kMaxRanks); }},
  {"-m", "", "MODULE", "run a Python module in place of PROGRAM", set_module},
  {"", "--hostfile", "FILE", "hosts, as for Open MPI, Hydra, DeepSpeed or Horovod",
   [](Request& to, Value value) { return set_text(to.hostfile, value); }},
  {"-H", "--hosts", "LIST", "hosts, as in a:4,b:4 or 'n[01-16]'",
   [](Request& to, Value value) { return add(to.hosts, value); }},
  {"", "--include", "LIST", "use only these hosts or GPUs, as in a:0,1@b",
   [](Request& to, Value value) { return add(to.includes, value); }},
  {"", "--exclude", "LIST", "leave these hosts or GPUs out",
   [](Request& to, Value value) { return add(to.excludes, value); }},
  {"", "--simulate", "", "pretend nodes and GPUs on this machine",
   [](Request& to, Value) { return set(to.simulate, true); }},
  {"", "--via", "local|ssh|srun", "how to reach nodes (default: srun in Slurm, else ssh)", set_via},
  {"", "--ssh", "COMMAND", "the ssh client and its options", set_ssh},
  {"", "--slurm-arg", "ARG", "one more argument for srun",
   [](Request& to, Value value) { return add(to.slurm_arguments, value); }},
  {"", "--remote-dlrun", "PATH", "where dlrun is on the nodes", set_remote_dlrun},
  {"", "--iface", "NAME|CIDR", "the network to use (default: found by trying)", set_interfaces},
  {"", "--gpu-bind", "all|one", "the GPUs that a worker sees (default: all)", set_gpu_bind},
  {"", "--virtual-local-rank", "", "each sees one GPU, and has LOCAL_RANK=0",
   [](Request& to, Value) { return set(to.binding.virtual_local_rank, true); }},
  {"", "--cpu-bind", "gpu|numa|none", "its cores (default: a share near its GPU)", set_cpu_bind},
  {"-x", "", "NAME[=VALUE]", "set a variable for the workers",
   [](Request& to, Value value) { return add(to.exports, value); }},
  {"", "--env-file", "FILE", "read such variables from a file",
   [](Request& to, Value value) { return add(to.env_files, value); }},
  {"-l", "--label", "", "begin each line with [RANK]",
   [](Request& to, Value) { return set(to.style.label, true); }},
  {"", "--timestamp", "", "begin each line with the time",
   [](Request& to, Value) { return set(to.style.timestamp, true); }},
  {"", "--show-ranks", "LIST", "show only these ranks' output, as in 0,4-7", set_shown_ranks},
  {"", "--log-dir", "DIR", "also write each rank's output to files in DIR",
   [](Request& to, Value value) { return set_text(to.streams.log_directory, value); }},
  {"", "--stdin", "RANK|none", "the rank that reads stdin (default: 0)", set_input_rank},
  {"", "--output-dir", "DIR", "for checkpoints and results; %j job id, %t start time",
   [](Request& to, Value value) { return set_text(to.output.directory, value); }},
  {"", "--output-per-node", "", "DIR is not shared: each node has its own",
   [](Request& to, Value) { return set(to.output.per_node, true); }},
  {"", "--writer", "RANK|HOST", "who writes shared files (default: rank 0)", set_writer},
  {"", "--keep-last", "N", "keep the newest N checkpoints (default: all)",
   [](Request& to, Value value) { return set_count(to.output.retention.last, value, INT_MAX); }},
  {"", "--keep-best", "N:NAME:min|max", "keep the best N by a metric", set_keep_best},
  {"", "--checksum", "", "record the hashes of checkpoints' files",
   [](Request& to, Value) { return set(to.output.checksum, true); }},
  {"", "--expand", "", "fill in {output_dir}, {resume}, {rank}... in ARGS",
   [](Request& to, Value) { return set(to.program.expand, true); }},
  {"", "--grace", "TIME", "from SIGTERM to SIGKILL (default: 30s)",
   [](Request& to, Value value) { return set_duration(to.timeouts.grace, value, 0); }},
  {"", "--start-timeout", "TIME", "for all nodes to get ready (default: 120s)",
   [](Request& to, Value value) { return set_duration(to.timeouts.start, value, kShortestTimeout); }},
  {"", "--node-timeout", "TIME", "until a silent node counts as lost (default: 30s)",
   [](Request& to, Value value) { return set_duration(to.timeouts.node, value, kShortestTimeout); }},
  {"", "--dry-run", "", "print the plan and start nothing",
   [](Request& to, Value) { return set(to.action, Request::Action::kDryRun); }},
  {"", "--json", "", "print it as JSON",
   [](Request& to, Value) { return set(to.json, true); }},
  {"-q", "--quiet", "", "say nothing but errors",
   [](Request& to, Value) { return set(to.style.verbosity, Verbosity::kQuiet); }},
  {"-v", "--verbose", "", "say how the job is started",
   [](Request& to, Value) { return set(to.style.verbosity, Verbosity::kVerbose); }},
  {"", "--version", "", "print the version",
   [](Request& to, Value) { return set(to.action, Request::Action::kVersion); }},
  {"-h", "--help", "", "print this help",
   [](Request& to, Value) { return set(to.action, Request::Action::kHelp); }},
});
// clang-format on

constexpr std::string_view kIntroduction = R"(Usage: dlrun [OPTIONS] [--] PROGRAM [ARGS...]
Start one worker per GPU on every node, and supervise them as one job.

Examples:
  dlrun -N2 -g4 train.py                   in sbatch, in salloc, or on a login node
  dlrun --hostfile hosts -g8 train.py      over ssh
  dlrun --simulate -N2 -g4 train.py        the same job on this machine

Options:
)";

}  // namespace

std::span<const Flag> all_flags() { return kFlags; }

std::string help_text() {
  std::string text(kIntroduction);
  for (const auto& flag : kFlags) {
    const bool both = !flag.short_name.empty() && !flag.long_name.empty();
    const auto names = flag.long_name.empty() ? std::string(flag.short_name)
                                              : format("{:2}{:2}{}", flag.short_name, both ? "," : "", flag.long_name);
    text += format("  {:30} {}\n", format("{} {}", names, flag.value), flag.help);
  }
  return text + "\nThe reference is dlrun(1).\n";
}

}  // namespace dlrun
