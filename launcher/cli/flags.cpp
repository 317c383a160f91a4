#include "cli/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>

#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

std::string set_via(Draft& request, Value value) {
  for (const Via via : {Via::kLocal, Via::kSsh, Via::kSrun}) {
    if (value == name_of(via)) return set(request.via, via);
  }
  return "local, ssh or srun";
}

std::string set_ssh(Draft& request, Value value) {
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

std::string set_remote_dlrun(Draft& request, Value value) {
  const bool usable = !value.starts_with('-') && value.find('\n') == std::string::npos;
  return usable ? set_text(request.remote_dlrun, value) : "the path of dlrun on the nodes";
}

std::string set_interfaces(Draft& request, Value value) {
  auto filter = InterfaceFilter::parse(value);
  return filter ? set(request.interfaces, std::move(*filter)) : "a name such as ib0, or a block such as 10.1.0.0/16";
}

// As in srun, quotes protect commas, and are removed only from around a whole item.
std::vector<std::string> split_export_list(std::string_view list) {
  std::vector<std::string> items(1);
  for (std::size_t index = 0; index < list.size(); ++index) {
    const char letter = list[index];
    const auto closing = letter == '\'' || letter == '"' ? list.find(letter, index + 1) : std::string_view::npos;
    if (letter == ',') {
      items.emplace_back();
    } else if (closing == std::string_view::npos) {
      items.back() += letter;
    } else {
      const bool is_whole = items.back().empty() && (closing + 1 == list.size() || list[closing + 1] == ',');
      items.back() += is_whole ? list.substr(index + 1, closing - index - 1) : list.substr(index, closing + 1 - index);
      index = closing;
    }
  }
  return items;
}

std::string set_export(Draft& request, Value value) {
  const auto items = split_export_list(value);
  request.exports_all = false;
  for (const auto& item : items) {
    const std::string word = to_lower(item);
    if (item.empty() || item.starts_with('=') || (word == "none" && items.size() > 1))
      return "ALL, NONE, or a list of NAME and NAME=VALUE that may begin with ALL";
    request.exports_all |= word == "all";
    if (word != "all" && word != "none")
      (item.find('=') == std::string::npos ? request.exported_names : request.exports).push_back(item);
  }
  if (!request.exports_all) return {};
  // It limits nothing, so the line was written for srun.
  request.dialects.insert(Dialect::kSrun);
  for (auto& name : std::exchange(request.exported_names, {})) request.exports.push_back(std::move(name));
  return {};
}

std::string add_wrapper(Draft& request, Value value) {
  const auto colon = value.find(':');
  const std::string ranks = value.substr(0, colon);
  Wrapper wrapper{parse_rank_set(ranks)};
  if (colon == std::string::npos || (!wrapper.ranks && ranks != "all"))
    return "ranks or all, a colon and a command, as in '0,4-7:nsys profile -o r{rank}'";
  auto words = split_command(value.substr(colon + 1));
  if (!words) return "a command after the colon, with its quotes closed";
  wrapper.words = std::move(*words);
  request.program.wrappers.push_back(std::move(wrapper));
  return {};
}

std::string set_sync(Draft& request, Value value) {
  if (value.ends_with(".py")) return "a folder before the program, as in --sync . " + printable(value);
  if (!request.sync.directory.empty()) return "it once, with a folder that holds all of your code";
  return set_text(request.sync.directory, value);
}

// Without quotes, the command's next word would be taken for the program.
std::string add_setup(Draft& request, Value value) {
  if (is_one_of(value, "conda mamba micromamba module ml source . export pip"))
    return "the whole command in quotes, as in --setup 'conda activate nlp'";
  return add(request.setup, value);
}

std::string set_shown_ranks(Draft& request, Value value) {
  request.streams.shown_ranks = value == "none" ? RankSet() : parse_rank_set(value);
  return request.streams.shown_ranks ? "" : "ranks such as 0,4-7, or none";
}

std::string set_input_rank(Draft& request, Value value) {
  request.streams.input_rank = parse_in_range(value, 0, kMaxRanks);
  return request.streams.input_rank || value == "none" ? "" : "a rank, or none";
}

std::string set_writer(Draft& request, Value value) {
  const auto rank = parse_in_range(value, 0, kMaxRanks);
  request.output.writer_rank = rank.value_or(0);
  request.writer_host = rank ? std::nullopt : std::optional(value);
  return value.empty() || value.starts_with('-') ? "a rank or a host" : "";
}

std::string set_keep_best(Draft& request, Value value) {
  request.output.retention.best = parse_keep_best(value);
  return request.output.retention.best ? "" : "N:METRIC:min or N:METRIC:max, as in 3:loss:min";
}

std::string set_gpus_per_node(Draft& request, Value value) {
  if (value.find(':') != std::string::npos) return "a number alone, or ask Slurm for a type with --gres=gpu:TYPE:N";
  return set_count(request.shape.gpus_per_node, value, kMaxWorkersPerNode);
}

std::string add_writer_only(Draft& request, Value value) {
  if (value.empty()) return "a pattern such as '*.ckpt' or 'runs/*'";
  if (value.find(kOutputPlaceholder, 1) != std::string::npos)
    return "a pattern that has {output_dir} only at its start";
  if (value != "~" && !value.starts_with("~/")) return add(request.guards.writer_only, value);
  const auto home = lookup(current_environment(), "HOME");
  return home ? add(request.guards.writer_only, quote_glob(*home) + value.substr(1))
              : "a full path, as HOME is not set";
}

std::string add_preloaded_modules(Draft& request, Value value) {
  const auto is_in_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter > 127;
  };
  const auto is_name = [&](std::string_view name) {
    return !name.empty() && std::all_of(name.begin(), name.end(), is_in_name);
  };
  auto& modules = request.program.preloaded_modules;
  if (value == "auto" || value == "none") {
    modules.clear();
    request.program.auto_preload = value == "auto" ? AutoPreload::kAlways : AutoPreload::kNever;
    return "";
  }
  request.program.auto_preload = AutoPreload::kAtRestarts;
  for (const std::string_view entry : split(value, ',')) {
    const std::string module(trim(entry));
    const auto names = split(module, '.');
    if (!std::all_of(names.begin(), names.end(), is_name) || module.ends_with(".py") || module == "auto" ||
        module == "none")
      return "auto, none, or Python modules as they are imported, such as torch,torch.distributed.fsdp";
    if (std::find(modules.begin(), modules.end(), module) == modules.end()) modules.push_back(module);
  }
  return "";
}

// These two also take srun's words.
std::string set_gpu_bind(Draft& request, Value value) {
  request.binding.one_gpu = is_one_of(value, "one closest single:1 per_task:1");
  request.sees_all_gpus = is_one_of(value, "all none");
  return request.binding.one_gpu || request.sees_all_gpus ? "" : "all or one";
}

std::string set_cpu_bind(Draft& request, Value value) {
  if (is_one_of(value, "gpu cores threads")) return set(request.binding.cpus, CpuBind::kGpu);
  if (is_one_of(value, "numa ldoms")) return set(request.binding.cpus, CpuBind::kNuma);
  if (is_one_of(value, "socket sockets")) return set(request.binding.cpus, CpuBind::kSocket);
  return is_one_of(value, "none no") ? set(request.binding.cpus, CpuBind::kNone) : "gpu, numa, socket or none";
}

std::string set_module(Draft& request, Value value) {
  request.program.is_module = true;
  return set_text(request.program.name, value);
}

std::string set_workers_per_node(Draft& request, Value value) {
  Shape& shape = request.shape;
  shape.workers_per_node.reset();
  if (value == "gpu") return set(shape.counted, Counted::kGpus);
  if (value == "cpu") return set(shape.counted, Counted::kCpus);
  if (value == "auto") return set(shape.counted, Counted::kGpusElseCpus);
  shape.counted.reset();
  const std::string expected = set_count(shape.workers_per_node, value, kMaxWorkersPerNode);
  return expected.empty() ? "" : expected + ", or gpu, cpu or auto";
}

std::string set_store(Draft& request, Value value) {
  request.frameworks.hosts_store = value == "launcher";
  return value == "launcher" || value == "rank0" ? "" : "launcher or rank0";
}

std::string set_requeue(Draft& request, Value value) {
  request.recovery.requeue = value.empty();
  request.frameworks.requeues_itself = value == "framework";
  return value.empty() || value == "framework" ? "" : "framework, or no value";
}

std::string set_limit(Milliseconds& field, Value value) {
  const auto span = value == "off" ? 0 : parse_duration(value);
  return span ? set(field, *span) : "a time such as 500ms, 30s, 5m or 2h, or off";
}

std::string add_mount(Draft& request, Value value) {
  const auto parts = split(value, ':');
  const std::string_view target = parts.size() > 1 ? parts[1] : parts[0];
  const bool has_target = parts.size() == 1 || target.starts_with('/') || target.starts_with("~/");
  if (parts[0].empty() || !has_target || parts.size() > 3 || (parts.size() == 3 && !is_one_of(parts[2], "ro rw")))
    return "SRC, SRC:DST or SRC:DST:ro, where DST is a full path";
  request.container.mounts.push_back(
      {std::string(parts[0]), std::string(target), parts.size() == 3 && parts[2] == "ro"});
  return "";
}

std::string set_help(Draft& request, Value value) {
  request.action = Request::Action::kHelp;
  request.helps_with_peers = value == "all";
  return value.empty() || value == "all" ? "" : "all, or no value";
}

// clang-format off
constexpr auto kFlags = std::to_array<Flag>({
  {"-N --nodes", "N", "nodes (default: all that are offered)",
   [](Draft& to, Value value) { return set_count(to.shape.nodes, value, kMaxHosts); }},
  {"-g --gpus-per-node", "N", "workers per node, one GPU each (default: all GPUs)",
   set_gpus_per_node},
  {"--nproc-per-node", "N|gpu|cpu|auto", "workers per node, GPUs or not", set_workers_per_node},
  {"-n --np", "N", "workers in all; also -np",
   [](Draft& to, Value value) { return set_count(to.shape.workers, value, kMaxRanks); }},
  {"-m", "MODULE", "run a Python module in place of PROGRAM", set_module},
  {"--hostfile", "FILE", "hosts, as for Open MPI, Hydra, DeepSpeed or Horovod",
   [](Draft& to, Value value) { return set_text(to.hostfile, value); }},
  {"-H --hosts", "LIST", "hosts, as in a:4,b:4 or 'n[01-16]'",
   [](Draft& to, Value value) { return add(to.hosts, value); }},
  {"--include", "LIST", "use only these hosts or GPUs, as in a:0,1@b",
   [](Draft& to, Value value) { return add(to.includes, value); }},
  {"--exclude", "LIST", "leave these hosts or GPUs out",
   [](Draft& to, Value value) { return value.empty() ? "" : add(to.excludes, value); }},
  {"--simulate", "", "pretend nodes and GPUs on this machine",
   [](Draft& to, Value) { return set(to.simulate, true); }},
  {"--via", "local|ssh|srun", "how to reach them (default: srun in Slurm, else ssh)", set_via},
  {"--ssh", "COMMAND", "the ssh client and its options", set_ssh},
  {"--slurm-arg", "ARG", "one more argument for srun",
   [](Draft& to, Value value) { return add(to.slurm_arguments, value); }},
  {"--remote-dlrun", "PATH", "where dlrun is on the nodes", set_remote_dlrun},
  {"--iface", "NAME|CIDR", "the network to use (default: found by trying)", set_interfaces},
  {"--secret-file", "FILE", "the secret of nodes that join one another",
   [](Draft& to, Value value) { return set_text(to.join.secret_file, value); }},
  {"--overlap", "", "use GPUs that your other runs hold", [](Draft& to, Value) { return set(to.overlaps, true); }},
  {"--gpu-bind", "all|one", "the GPUs that a worker sees (default: all)", set_gpu_bind},
  {"--virtual-local-rank", "", "each sees one GPU, and has LOCAL_RANK=0",
   [](Draft& to, Value) { return set(to.binding.virtual_local_rank, true); }},
  {"--cpu-bind", "gpu|numa|socket|none", "its cores (default: a share near its GPU)", set_cpu_bind},
  {"-x", "NAME[=VALUE]", "set a variable for the workers",
   [](Draft& to, Value value) { return add(to.exports, value); }},
  {"--env-file", "FILE", "read such variables from a file",
   [](Draft& to, Value value) { return add(to.env_files, value); }},
  {"--export", "LIST", "forward only these of your variables (default: ALL)", set_export},
  {"--setup", "COMMAND", "run this on each node first: 'conda activate nlp'", add_setup},
  {"--wrap", "RANKS:COMMAND", "put this before PROGRAM: '0:strace -o r{rank}'", add_wrapper},
  {"--container", "IMAGE", "run each node's workers in this image",
   [](Draft& to, Value value) { return set_text(to.container.image, value); }},
  {"--mount", "SRC[:DST[:ro]]", "show a further folder in the container", add_mount},
  {"--sync", "DIR", "run from a snapshot of DIR on every node", set_sync},
  {"-l --label", "", "begin each line with [RANK]",
   [](Draft& to, Value) { return set(to.style.label, true); }},
  {"--timestamp", "", "begin each line with the time",
   [](Draft& to, Value) { return set(to.style.timestamp, true); }},
  {"--show-ranks", "LIST", "show only these ranks' output, as in 0,4-7", set_shown_ranks},
  {"--log-dir", "DIR", "also write each rank's output to files in DIR",
   [](Draft& to, Value value) { return set_text(to.streams.log_directory, value); }},
  {"--stdin", "RANK|none", "the rank that reads stdin (default: 0)", set_input_rank},
  {"--detach", "", "print the job's id and return; see dlrun-ctl attach",
   [](Draft& to, Value) { return set(to.detaches, true); }},
  {"--output-dir", "DIR", "for checkpoints and results; %j job id, %t time",
   [](Draft& to, Value value) { return set_text(to.output.directory, value); }},
  {"--output-per-node", "", "DIR is not shared: each node has its own",
   [](Draft& to, Value) { return set(to.output.per_node, true); }},
  {"--writer", "RANK|HOST", "who writes shared files (default: rank 0)", set_writer},
  {"--keep-last", "N", "keep the newest N checkpoints (default: all)",
   [](Draft& to, Value value) { return set_count(to.output.retention.last, value, INT_MAX); }},
  {"--keep-best", "N:METRIC:min|max", "keep the best N by a metric", set_keep_best},
  {"--checksum", "", "record the hashes of checkpoints' files",
   [](Draft& to, Value) { return set(to.output.checksum, true); }},
  {"--expand", "", "fill in {output_dir}, {resume}, {rank}... in ARGS",
   [](Draft& to, Value) { return set(to.program.expand, true); }},
  {"--audit-writes", "", "report paths that more than one rank changes",
   [](Draft& to, Value) { return set(to.guards.audits, true); }},
  {"--writer-only", "GLOB", "divert other ranks' writes to these paths", add_writer_only},
  {"--grace", "TIME", "from SIGTERM to SIGKILL (default: 30s)",
   [](Draft& to, Value value) { return set_duration(to.timeouts.grace, value, 0); }},
  {"--start-timeout", "TIME", "for all nodes to get ready (default: 120s)",
   [](Draft& to, Value value) { return set_duration(to.timeouts.start, value, kShortestTimeout); }},
  {"--node-timeout", "TIME", "until a silent node counts as lost (default: 30s)",
   [](Draft& to, Value value) { return set_duration(to.timeouts.node, value, kShortestTimeout); }},
  {"--hang-timeout", "TIME", "end a job that makes no progress (default: off)",
   [](Draft& to, Value value) { return set_limit(to.timeouts.hang, value); }},
  {"--stall-warning", "TIME", "warn of such a job (default: 60s)",
   [](Draft& to, Value value) { return set_limit(to.timeouts.stall_warning, value); }},
  {"--max-restarts", "N", "start again after a failure (default: 0)",
   [](Draft& to, Value value) { return set_natural(to.recovery.max_restarts, value, INT_MAX); }},
  {"--spares", "N", "nodes to keep in reserve",
   [](Draft& to, Value value) { return set_natural(to.recovery.spares, value, kMaxHosts); }},
  {"--min-nodes", "N", "go on with as few nodes as this",
   [](Draft& to, Value value) { return set_count(to.recovery.min_nodes, value, kMaxHosts); }},
  {"--requeue", "[=framework]", "have Slurm run the job again when its time is up", set_requeue},
  {"--store", "launcher|rank0", "who hosts PyTorch's TCPStore (default: launcher)", set_store},
  {"--horovod-gloo", "", "serve Horovod's Gloo rendezvous",
   [](Draft& to, Value) { return set(to.frameworks.horovod_gloo, true); }},
  {"--tf-config", "", "set TF_CONFIG for TensorFlow",
   [](Draft& to, Value) { return set(to.frameworks.tf_config, true); }},
  {"--preload", "auto|none|MODULES", "import these once a node, and fork the ranks", add_preloaded_modules},
  {"--no-hooks", "", "load nothing of dlrun's into Python workers",
   [](Draft& to, Value) { return set(to.frameworks.hooks, false); }},
  {"--original-env", "", "as first word: run PROGRAM outside a worker's rank", is_the_default},
  {"--report", "FILE", "write the outcome as JSON",
   [](Draft& to, Value value) { return set_text(to.report_path, value); }},
  {"--dry-run", "", "print the plan and start nothing",
   [](Draft& to, Value) { return to.action == Request::Action::kCheck ? std::string() : set(to.action, Request::Action::kDryRun); }},
  {"--check", "", "test the nodes, print the plan and start no worker",
   [](Draft& to, Value) { return set(to.action, Request::Action::kCheck); }},
  {"--json", "", "print either as JSON",
   [](Draft& to, Value) { return set(to.json, true); }},
  {"-q --quiet", "", "say nothing but errors and warnings",
   [](Draft& to, Value) { return set(to.style.verbosity, Verbosity::kQuiet); }},
  {"-v --verbose", "", "say how the job is started",
   [](Draft& to, Value) { return set(to.style.verbosity, Verbosity::kVerbose); }},
  {"--version", "", "print the version",
   [](Draft& to, Value) { return set(to.action, Request::Action::kVersion); }},
  {"-h --help", "[=all]", "print this help; all adds rare and others' flags", set_help},
});
// clang-format on

}  // namespace

std::span<const Flag> own_flags() { return kFlags; }

}  // namespace dlrun
