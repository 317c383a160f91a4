#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "commands/commands.hpp"
#include "devices/masks.hpp"
#include "machine/discovery.hpp"
#include "machine/preparation.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "sync/entries.hpp"
#include "variables/forwarding.hpp"
#include "variables/placeholders.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

using Row = std::array<std::string, 9>;

Row row_of(const RankContext& context, Via way, bool is_known) {
  const NodePlan& node = context.node;
  const RankBinding binding = context.binding();
  const auto shown = [&](const std::string& text) { return !is_known ? "?" : text.empty() ? "-" : printable(text); };
  return {std::to_string(context.rank()),
          std::to_string(context.local_rank),
          std::to_string(node.node_rank),
          node.host.empty() ? "?" : node.host,
          name_of(way),
          node.gpus ? printable(node.gpu_of(context.local_rank).value_or("-")) : "?",
          shown(binding.numa_node < 0 ? "" : std::to_string(binding.numa_node)),
          shown(describe_ranges(binding.cpus)),
          shown(binding.nic)};
}

void for_each_row(const Launch& launch, const Preview& preview, const std::function<void(const Row&)>& visit) {
  const World world;
  visit({"RANK", "LOCAL", "NODE", "HOST", "VIA", "GPU", "NUMA", "CPUS", "NIC"});
  for (const auto& node : preview.plan.nodes) {
    const auto& known = preview.hardware[node.node_rank];
    const Hardware hardware = known.value_or(Hardware());
    for (int local_rank = 0; local_rank < node.workers; ++local_rank)
      visit(
          row_of({launch.settings.job, world, node, hardware, local_rank}, launch.ways[node.agent], known.has_value()));
  }
}

void write_rows(const Launch& launch, const Preview& preview, const TextSink& write) {
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for_each_row(launch, preview, [&](const Row& row) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths.at(column) = std::max(widths.at(column), row.at(column).size());
  });
  for_each_row(launch, preview, [&](const Row& row) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      write(format("{:{}}  ", row.at(column), widths.at(column)));
    write(row.back() + "\n");
  });
}

// The nodes on this machine are known. With HWLOC_XMLFILE, every node is taken to be the machine that it describes.
Result<Preview> make_preview(const Launch& launch) {
  const auto& settings = launch.settings;
  const Environment environment = own_node_environment(settings.job);
  const auto is_known = [&](Via way) { return way == Via::kLocal || lookup(environment, "HWLOC_XMLFILE"); };
  Result<Machine> machine = Machine();
  if (std::any_of(launch.ways.begin(), launch.ways.end(), is_known)) {
    machine = discover_machine(environment, settings.job.binding, true, own_host_name(), settings.timeouts.start);
  }
  if (!machine) return machine.error();

  const auto mask = settings.job.overrides.find(kCudaMask);
  const Grant elsewhere = mask == settings.job.overrides.end() ? Grant() : parse_gpu_mask(mask->second);
  std::vector<Grant> grants;
  grants.reserve(launch.ways.size());
  for (const Via way : launch.ways) grants.push_back(is_known(way) ? machine->gpu_ids() : elsewhere);
  std::vector<Host> hosts = settings.working_hosts();
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if (launch.ways[index] == Via::kLocal) hosts[index].cpus = static_cast<int>(own_cpus().size());
  }
  auto plan = make_plan(hosts, settings.shape, grants);
  if (!plan) return plan.error();

  Preview preview{std::move(*plan)};
  for (const auto& node : preview.plan.nodes) {
    auto& hardware = preview.hardware.emplace_back();
    if (!is_known(launch.ways[node.agent])) continue;
    hardware = {*machine, bind_node(*machine, node, settings.job.binding)};
    if (const auto chosen = environment.find("DLRUN_NIC"); chosen != environment.end()) {
      for (auto& rank : hardware->binding.ranks) rank.nic = chosen->second;
    }
    for (const auto& note : hardware->binding.notes) {
      if (std::find(preview.notes.begin(), preview.notes.end(), note) == preview.notes.end())
        preview.notes.push_back(note);
    }
  }
  return preview;
}

std::string describe_wrapped(const Wrapper& wrapper, const Plan& plan) {
  std::vector<int> ranks;
  for (int rank = 0; rank < plan.world_size; ++rank) {
    if (wraps(wrapper, rank)) ranks.push_back(rank);
  }
  return ranks.empty() ? "no rank so far" : describe_ranks(ranks);
}

// With their links as they are, since each node follows its own.
std::vector<std::string> writer_only_patterns(const JobSpec& job) {
  std::vector<std::string> patterns;
  for (const auto& typed : job.guards.writer_only) {
    const std::string anchored = anchor_glob(typed, job.directory, job.output.directory);
    patterns.push_back(resolve_glob(anchored, [](const std::string& path) { return path; }).front());
  }
  return patterns;
}

}  // namespace

void write_preview_as_table(const Launch& launch, const Preview& preview, const TextSink& write) {
  const Plan& plan = preview.plan;
  write(format("{} on {} (source: {})\n", count_of(plan.world_size, "worker"), count_of(std::ssize(plan.nodes), "node"),
               launch.source));
  write_rows(launch, preview, write);
  std::string text;
  if (const OutputOptions& output = launch.settings.job.output; !output.directory.empty()) {
    text += format("Output: {}{}, written by rank {}\n", printable(output.directory),
                   output.per_node ? " on each node" : "", output.writer_rank);
  }
  const JobSpec& job = launch.settings.job;
  if (const SyncOptions& sync = job.sync; !sync.directory.empty()) {
    text += format("Snapshot: {} ({}) of {}, copied to {} or its like in a node's home\n", count_of(sync.files, "file"),
                   describe_bytes(sync.bytes), printable(sync.directory), printable(sync.copy));
    if (!sync.left_out.empty()) text += format("Left out: {}\n", snapshot::list_paths(sync.left_out));
    if (!sync.links_out.empty())
      text += format("Links to what each node must have: {}\n", snapshot::list_paths(sync.links_out));
  }
  for (const auto& command : job.setup) text += format("Setup: {}\n", printable(command));
  if (const auto names = exported_names(job); !job.user.exports_all)
    text += format("Exported: {}\n", names.empty() ? "none of your variables" : printable(join(names, ",")));
  for (const Wrapper& wrapper : job.program.wrappers)
    text += format("Wrapped: {} in {}\n", describe_wrapped(wrapper, plan), printable(join(wrapper.words, " ")));
  if (const auto& modules = job.program.preloaded_modules; !modules.empty())
    text += format("Preloaded: {}\n", printable(join(modules, ", ")));
  if (job.program.auto_preload == AutoPreload::kAlways) text += "Preloaded: what the program imported last time\n";
  if (const ContainerOptions& container = job.container; !container.image.empty()) {
    text += format("Container: {}, with {}\n", printable(container.image),
                   container.runtime == ContainerRuntime::kPyxis ? "Pyxis" : "Apptainer");
    for (const auto& [source, target, is_read_only] : container.mounts)
      text += format("Mounted: {} at {}{}\n", printable(source), printable(target), is_read_only ? ", read-only" : "");
  }
  if (job.guards.audits) text += "Writes are audited\n";
  for (const auto& pattern : writer_only_patterns(job)) text += format("Writer only: {}\n", printable(pattern));
  std::vector<std::string> spares;
  for (auto agent = std::ssize(launch.settings.working_hosts()); agent < std::ssize(launch.settings.hosts); ++agent)
    spares.push_back(host_label(launch.settings.hosts[agent], static_cast<int>(agent)));
  if (!spares.empty()) text += format("Spares: {}\n", join_briefly(spares));
  if (std::any_of(preview.hardware.begin(), preview.hardware.end(), [](const auto& known) { return !known; }))
    text += "?: known only once the node is reached\n";
  if (plan.provisional) {
    text += launch.settings.shape.counted
                ? "Each node will count its own workers.\n"
                : "A node that turns out to have GPUs gets one worker per GPU, up to its slots.\n";
  }
  write(text);
}

namespace {

using Json = nlohmann::json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json describe_snapshot(const SyncOptions& sync) {
  if (sync.directory.empty()) return {};
  return {{"directory", sync.directory},
          {"copy", sync.copy},
          {"files", sync.files},
          {"bytes", sync.bytes},
          {"left_out", sync.left_out}};
}

Json describe_rank(const RankContext& context, Via way, const Environment& base) {
  Json variables = rank_variables(context, base);
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (!variables.contains(name)) variables[name] = nullptr;
  }
  const bool in_scratch = context.job.streams.log_directory.empty() && context.job.torchrun.logs.directory.empty();
  if (in_scratch) variables["TORCHELASTIC_ERROR_FILE"] = nullptr;
  const RankBinding binding = context.binding();
  Json wrappers = Json::array();
  for (const Wrapper& wrapper : context.job.program.wrappers) {
    if (wraps(wrapper, context.rank())) wrappers.push_back(expand_wrapper(context, wrapper.words));
  }
  return {{"rank", context.rank()},
          {"local_rank", context.local_rank},
          {"node_rank", context.node.node_rank},
          {"host", context.node.host.empty() ? Json() : Json(context.node.host)},
          {"via", name_of(way)},
          {"gpu", or_null(context.node.gpu_of(context.local_rank))},
          {"cpus", binding.cpus.empty() ? Json() : Json(binding.cpus)},
          {"numa_node", binding.numa_node < 0 ? Json() : Json(binding.numa_node)},
          {"nic", binding.nic.empty() ? Json() : Json(binding.nic)},
          {"wrap", std::move(wrappers)},
          {"env", std::move(variables)}};
}

}  // namespace

// One rank a line, so that a large job needs no large document in memory and grep is of some use.
void write_preview_as_json(const Launch& launch, const Preview& preview, const TextSink& write) {
  const Plan& plan = preview.plan;
  const JobSpec& job = launch.settings.job;
  Environment base = job.forwarded;
  base.insert(job.overrides.begin(), job.overrides.end());
  const World world = world_of(plan);

  std::string text = dump({{"version", 1},
                           {"source", launch.source},
                           {"world_size", plan.world_size},
                           {"provisional", plan.provisional},
                           {"writer_rank", job.output.writer_rank},
                           {"output_dir", job.output.directory.empty() ? Json() : Json(job.output.directory)},
                           {"setup", job.setup},
                           {"export", job.user.exports_all ? Json() : Json(exported_names(job))},
                           {"preload", job.program.preloaded_modules},
                           {"sync", describe_snapshot(job.sync)},
                           {"audit_writes", job.guards.audits},
                           {"writer_only", writer_only_patterns(job)},
                           {"end_time", or_null(launch.end_time)}});
  text.pop_back();
  write(text + ",\"ranks\":[");
  for (const auto& node : plan.nodes) {
    const Hardware hardware = preview.hardware[node.node_rank].value_or(Hardware());
    for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
      write(node.first_rank + local_rank == 0 ? "\n" : ",\n");
      write(dump(describe_rank({job, world, node, hardware, local_rank}, launch.ways[node.agent], base)));
    }
  }
  write("\n]}\n");
}

Result<int> run_dry(const Launch& launch, bool as_json) {
  const auto preview = make_preview(launch);
  if (!preview) return preview.error();
  for (const auto& note : preview->notes) {
    if (launch.style.verbosity != Verbosity::kQuiet) write_all(STDERR_FILENO, as_own_lines(note));
  }
  constexpr std::size_t kPiece = 65536;
  std::string pending;
  (as_json ? write_preview_as_json : write_preview_as_table)(launch, *preview, [&](std::string_view text) {
    pending += text;
    if (pending.size() < kPiece) return;
    if (const int status = print(std::exchange(pending, {})); status != 0) _exit(status);
  });
  return print(pending);
}

}  // namespace dlrun
