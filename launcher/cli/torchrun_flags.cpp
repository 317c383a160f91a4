// The flags of torchrun 2.14 and of torch.distributed.launch, but for those that are dlrun's own as well.

#include <algorithm>
#include <array>
#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"
#include "cli/flag_search.hpp"
#include "cli/flags.hpp"
#include "os/interfaces.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

std::string set_nodes(Draft& request, Value value) {
  const auto bounds = split(value, ':');
  const auto fewest = parse_in_range(trim(bounds.front()), 1, kMaxHosts);
  const auto most = parse_in_range(trim(bounds.back()), 1, kMaxHosts);
  if (bounds.size() > 2 || !fewest || !most || *fewest > *most) return "N or MIN:MAX, where 0 < MIN <= MAX";
  if (*fewest < *most) request.recovery.min_nodes = fewest;
  return set(request.shape.nodes, most);
}

std::string without_brackets(std::string_view host) {
  return std::string(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

std::string set_master_port(Draft& request, Value value) {
  const auto port = parse_in_range(value, 0, USHRT_MAX);
  return port ? set(request.frameworks.master_port, port == 0 ? std::nullopt : port) : "a port from 0 to 65535";
}

std::string set_endpoint(Draft& request, Value value) {
  JoinOptions& join = request.join;
  join.endpoint_host.reset();
  join.endpoint_port.reset();
  const std::string_view text = trim(value);
  if (text.empty()) return {};
  const auto colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  if (colon != std::string_view::npos) join.endpoint_port = parse_in_range(text.substr(colon + 1), 0, USHRT_MAX);
  join.endpoint_host = without_brackets(host);
  const bool sound = !join.endpoint_host->empty() && join.endpoint_host->find_first_of("[]/ ") == std::string::npos &&
                     (host.starts_with('[') || host.find(':') == std::string_view::npos);
  return sound && (colon == std::string_view::npos || join.endpoint_port) ? "" : "HOST, HOST:PORT or [IPV6]:PORT";
}

std::string set_backend(Draft& request, Value value) {
  request.join.is_dynamic = value == "c10d";
  if (value == "c10d" || value == "static") return {};
  return "c10d, with one of the nodes as --rdzv-endpoint, or static: dlrun uses neither etcd nor plug-ins";
}

std::string set_rendezvous(Draft& request, Value value) {
  JoinOptions& join = request.join;
  std::optional<Milliseconds> beat;
  std::optional<int> beats;
  if (trim(value).empty()) return {};
  // PyTorch's own tests pass the list with quotes that no shell has removed.
  std::string list = value;
  std::erase_if(list, [](char letter) { return letter == '\'' || letter == '"'; });
  for (const auto item : split(list, ',')) {
    const auto equals = item.find('=');
    if (equals == std::string_view::npos) return "KEY=VALUE pairs, separated by commas";
    const std::string_view key = trim(item.substr(0, equals));
    const std::string setting = to_lower(trim(item.substr(equals + 1)));
    const auto span = parse_duration(setting);
    if (is_one_of(key, "timeout join_timeout read_timeout last_call_timeout keep_alive_interval") && !span)
      return format("{} in seconds", key);
    if (is_one_of(key, "timeout join_timeout read_timeout")) {
      join.timeout = std::max(join.timeout, span);
    } else if (key == "last_call_timeout") {
      join.last_call = span;
    } else if (key == "keep_alive_interval") {
      beat = std::min(*span, 24 * kHour);  // It is multiplied.
    } else if (key == "keep_alive_max_attempt") {
      if (auto expected = set_count(beats, setting, USHRT_MAX); !expected.empty())
        return format("{} as {}", key, expected);
    } else if (key == "is_host") {
      join.is_host = is_one_of(setting, "1 true t yes y");
      if (!*join.is_host && !is_one_of(setting, "0 false f no n")) return "is_host as 1 or 0";
    } else if (key == "store_type") {
      if (setting != "tcp") return "store_type=tcp, with one of the nodes as --rdzv-endpoint";
    } else {
      request.note(format("--rdzv-conf: {} has no effect in dlrun", quote(key)));
    }
  }
  if (beat || beats) request.timeouts.node = std::max(beat.value_or(5 * kSecond) * beats.value_or(3), kShortestTimeout);
  return {};
}

std::string set_local_address(Draft& request, Value value) {
  const std::string host = without_brackets(value);
  std::vector<std::string> addresses = resolve_host(host);
  if (addresses.empty()) return "an address of this node, or a name that resolves to one";
  // Debian resolves a machine's own name to 127.0.1.1, which no interface has. The search then finds the address.
  if (addresses.front() != host)
    std::erase_if(addresses, [](const auto& address) { return Interface{.address = address}.is_loopback(); });
  if (auto filter = InterfaceFilter::parse(join(addresses, ","))) request.interfaces = std::move(*filter);
  return {};
}

std::string set_streams(StreamChoice& choice, Value value) {
  choice = {};
  if (const auto streams = parse_in_range(value, 0, 3)) return set(choice.of_all, *streams);
  for (const auto item : split(value, ',')) {
    const auto parts = split(item, ':');
    const auto local_rank = parse_in_range(parts.front(), 0, kMaxWorkersPerNode);
    const auto streams = parse_in_range(parts.back(), 0, 3);
    if (parts.size() != 2 || !local_rank || !streams)
      return "0 (none), 1 (stdout), 2 (stderr) or 3 (both), or one for each local rank, as in 0:1,1:3";
    choice.by_local_rank.resize(std::max<std::size_t>(choice.by_local_rank.size(), *local_rank + 1));
    choice.by_local_rank[*local_rank] = *streams;
  }
  return {};
}

std::string set_local_ranks(Draft& request, Value value) {
  auto& shown = request.torchrun.logs.shown_local_ranks;
  shown = parse_rank_set(value);
  return shown || value.empty() ? "" : "local ranks such as 0,1";
}

// Two commas stand for one within a filter.
std::string set_filters(std::vector<std::string>& filters, Value value) {
  filters.assign(1, "");
  for (std::size_t index = 0; index < value.size(); ++index) {
    if (value[index] != ',' || value.compare(index, 2, ",,") == 0) {
      filters.back() += value[index];
      if (value[index] == ',') ++index;
    } else {
      filters.emplace_back();
    }
  }
  return {};
}

std::string set_numa_binding(Draft& request, Value value) {
  if (value == "node") return set(request.binding.cpus, CpuBind::kNuma);
  if (value == "socket") return set(request.binding.cpus, CpuBind::kSocket);
  if (value == "exclusive" || value == "core-complex") return set(request.binding.cpus, CpuBind::kGpu);
  return "node, socket, exclusive or core-complex";
}

std::string set_signals(Draft& request, Value value) {
  for (const auto name : split(value, ',')) {
    if (!is_one_of(trim(name), "SIGTERM SIGINT SIGHUP SIGQUIT SIGUSR1 SIGUSR2"))
      return "some of SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2, all of which dlrun passes on";
  }
  return set(request.torchrun.signals_to_handle, value);
}

std::string set_event_log(Draft& request, Value value) {
  if (value == "console") return set(request.style.verbosity, Verbosity::kVerbose);
  return value == "null" ? "" : "null or console: dlrun loads no Python plug-in, and --report records the outcome";
}

std::string set_local_rank_flag(Draft& request, Value value) {
  request.program.local_rank_flag = value.empty() ? "--local-rank" : "--local_rank";
  return value.empty() || value == "underscore" ? "" : "underscore, or no value";
}

std::string check_start_method(Draft& /*request*/, Value value) {
  return is_one_of(value, "spawn fork forkserver") ? "" : "spawn, fork or forkserver";
}

std::string check_interval(Draft& /*request*/, Value value) {
  char* end = nullptr;
  return std::strtod(value.c_str(), &end) >= 0 && !value.empty() && *end == '\0' ? "" : "a number of seconds";
}

std::string check_logs_specs(Draft& /*request*/, Value value) {
  return value == "default" ? "" : "default: dlrun loads no Python plug-in; see --log-dir, --redirects and --tee";
}

// Those without an action of their own are read by settle_torchrun.
// clang-format off
constexpr auto kFlags = std::to_array<Flag>({
  {"--nnodes", "N|MIN:MAX", "", set_nodes},
  {"--node-rank", "N", "",
   [](Draft& to, Value value) { return set_natural(to.join.node_rank.emplace(), value, kMaxHosts - 1); }},
  {"--master-addr", "HOST", "",
   [](Draft& to, Value value) { return set_text(to.join.master_address, without_brackets(value)); }},
  {"--master-port", "PORT", "", set_master_port},
  {"--rdzv-backend", "static|c10d", "", set_backend},
  {"--rdzv-endpoint", "HOST[:PORT]", "", set_endpoint},
  {"--rdzv-id", "ID", "", [](Draft& to, Value value) { return set(to.torchrun.run_id, value); }},
  {"--rdzv-conf", "KEY=VALUE,...", "", set_rendezvous},
  {"--standalone", "", "", [](Draft& to, Value) { return set(to.join.standalone, true); }},
  {"--local-addr", "HOST", "", set_local_address},
  {"--role", "NAME", "", [](Draft& to, Value value) { return set(to.torchrun.role, value); }},
  {"--module", "", "", [](Draft& to, Value) { return set(to.program.is_module, true); }},
  {"--no-python", "", "", is_the_default},
  {"--run-path", "", "", is_the_default},
  {"--use-env", "", "", is_the_default},
  {"--local-rank-arg", "[=underscore]", "", set_local_rank_flag},
  {"--python", "FILE", "", [](Draft& to, Value value) { return set_text(to.program.python, value); }},
  {"-r --redirects", "STREAMS", "",
   [](Draft& to, Value value) { return set_streams(to.torchrun.logs.redirects, value); }},
  {"-t --tee", "STREAMS", "", [](Draft& to, Value value) { return set_streams(to.torchrun.logs.tee, value); }},
  {"--local-ranks-filter", "LIST", "", set_local_ranks},
  {"--duplicate-stdout-filters", "TEXTS", "",
   [](Draft& to, Value value) { return set_filters(to.torchrun.logs.out_filters, value); }},
  {"--duplicate-stderr-filters", "TEXTS", "",
   [](Draft& to, Value value) { return set_filters(to.torchrun.logs.err_filters, value); }},
  {"--log-line-prefix-template", "TEXT", "",
   [](Draft& to, Value value) { return set(to.torchrun.logs.prefix_template, value); }},
  {"--logs-specs", "default", "", check_logs_specs},
  {"--event-log-handler", "null|console", "", set_event_log},
  {"--numa-binding", "MODE", "", set_numa_binding},
  {"--signals-to-handle", "SIGNALS", "", set_signals},
  {"--shutdown-timeout", "TIME", "", [](Draft& to, Value value) { return set_duration(to.timeouts.grace, value, 0); }},
  {"--monitor-interval", "SECONDS", "", check_interval},
  {"--exit-barrier-timeout", "SECONDS", "", check_interval},
  {"--start-method", "METHOD", "", check_start_method},
});
// clang-format on

constexpr auto kRefusals = std::to_array<RefusedFlag>({
    {"--print-completion", "it prints shell completion for torchrun itself; leave it out"},
});

}  // namespace

std::span<const Flag> torchrun_flags() { return kFlags; }
std::span<const RefusedFlag> torchrun_refusals() { return kRefusals; }

namespace {

constexpr std::string_view kWithoutVariable = "--logs-specs --numa-binding --use-env";
constexpr std::string_view kRendezvousFlags =
    "--nnodes --node-rank --master-addr --rdzv-backend --rdzv-endpoint --rdzv-id --rdzv-conf --standalone";

bool gives_any(const Draft& draft, std::string_view names) {
  return std::any_of(draft.given.begin(), draft.given.end(), [&](const auto& name) { return is_one_of(name, names); });
}

bool gives_a_count(const Shape& shape) {
  return shape.per_node() || shape.workers || shape.counted || shape.gpus_per_worker;
}

std::string variable_of(std::string_view flag) {
  std::string name = "PET_";
  for (const char letter : flag.substr(2)) name += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  return name;
}

// The command line wins also where it says the same thing in dlrun's own words.
bool is_overruled(const Draft& draft, std::string_view flag) {
  if (draft.given.contains(flag)) return true;
  if (flag == "--nproc-per-node") return gives_a_count(draft.shape);
  if (flag == "--shutdown-timeout") return draft.given.contains("--grace");
  if (flag == "--local-addr") return draft.given.contains("--iface");
  if (flag == "--nnodes" && draft.shape.nodes) return true;
  return (draft.simulate || draft.names_hosts()) && is_one_of(flag, kRendezvousFlags);
}

Result<> settle_program(Draft& draft) {
  Program& program = draft.program;
  const bool stands_in = !program.python.empty();
  if (draft.given.contains("--use-env")) program.local_rank_flag.clear();
  if (draft.given.contains("--run-path")) {
    program.is_module = false;
    program.runner = Runner::kPython;
  } else if (draft.given.contains("--no-python")) {
    if (program.is_module) return Error{"--no-python cannot go with -m", "a module needs Python; use one of the two"};
    if (stands_in && !program.local_rank_flag.empty())
      return Error{"--no-python needs --use-env here", "add --use-env, and let the program read LOCAL_RANK"};
    program.runner = Runner::kDirect;
  } else {
    program.runner = stands_in ? Runner::kPython : Runner::kPythonIfNeeded;
  }
  program.fills_local_rank = true;
  return Done{};
}

Result<> settle_nodes(Draft& draft) {
  JoinOptions& join = draft.join;
  const int nodes = draft.shape.nodes.value_or(1);
  if (join.standalone) {
    if (draft.recovery.min_nodes.value_or(nodes) > 1)
      return Error{format("--standalone is for one node, but the job has {}", nodes), "leave --standalone out"};
    join = {.standalone = true, .secret_file = join.secret_file};
    draft.shape.nodes = 1;
    draft.recovery.min_nodes.reset();
    draft.torchrun.run_id.reset();
  }
  if (!join.is_dynamic && draft.shape.nodes && join.node_rank >= nodes) {
    return Error{
        format("--node-rank {} is not among the job's {}", join.node_rank.value_or(0), count_of(nodes, "node")),
        "node ranks count from 0; check --nnodes"};
  }
  const bool own_nodes = draft.simulate || draft.names_hosts() || draft.given.contains("--nodes");
  if (!own_nodes && !gives_a_count(draft.shape) &&
      (gives_any(draft, kRendezvousFlags) || !draft.program.python.empty()))
    draft.shape.workers_per_node = 1;
  return Done{};
}

void settle_logs(Draft& draft) {
  TorchrunLogs& logs = draft.torchrun.logs;
  std::string& own_directory = draft.streams.log_directory;
  const bool is_off = own_directory == kNoLogs;
  if (is_off || draft.speaks(Dialect::kTorchrun)) logs.directory = own_directory;
  if (is_off || gives_any(draft, "--redirects --tee --python")) own_directory.clear();
  if (is_off) logs.redirects = logs.tee = {};

  if (logs.directory.empty() && chooses_any(logs.redirects))
    draft.note("without --log-dir, the redirected output goes to torchelastic_* in each node's TMPDIR or /tmp");
  const bool tees = chooses_any(logs.tee);
  for (const char* flag : {"--duplicate-stdout-filters", "--duplicate-stderr-filters", "--log-line-prefix-template"}) {
    if (!tees && draft.given.contains(flag)) draft.note(format("{} has no effect without --tee", flag));
  }
  if (logs.prefix_template.empty())
    logs.prefix_template = lookup(draft.environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("");
}

void note_what_is_not_done(Draft& draft) {
  const auto& arguments = draft.program.arguments;
  const auto has_macro = [](const std::string& word) { return word.find("${local_rank}") != std::string::npos; };
  if (!draft.speaks(Dialect::kTorchrun) && draft.given.contains("--nproc-per-node") && !draft.program.expand &&
      std::any_of(arguments.begin(), arguments.end(), has_macro)) {
    draft.note("${local_rank} stays as it is; to have it replaced as torchrun does, add --use-env");
  }
  if (lookup(draft.environment, "TORCHELASTIC_ENABLE_FILE_TIMER") == "1")
    draft.note("TORCHELASTIC_ENABLE_FILE_TIMER has no effect in dlrun; see --hang-timeout");
  if (lookup(draft.environment, "TORCHELASTIC_HEALTH_CHECK_PORT"))
    draft.note("TORCHELASTIC_HEALTH_CHECK_PORT has no effect in dlrun");
}

}  // namespace

Result<> read_torchrun_variables(Draft& draft) {
  for (const KnownFlag known : flags_of_torchrun()) {
    const std::string_view flag = known.flag->last_name();
    std::string name = variable_of(flag);
    if (flag == "--shutdown-timeout" && !lookup(draft.environment, name)) name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
    const auto value = lookup(draft.environment, name);
    if (!value || is_one_of(flag, kWithoutVariable) || is_overruled(draft, flag)) continue;
    if (known.flag->value.empty()) {
      if (is_one_of(to_lower(*value), "0 false")) continue;
      if (!parse_natural(*value) && to_lower(*value) != "true")
        return Error{format("{} cannot be {}", name, quote(*value)), "give 1 or 0"};
    }
    const Dialect dialect = name.starts_with("PET_") ? known.dialect : Dialect::kOwn;
    if (auto applied = apply_flag({known.flag, dialect}, name, *value, draft); !applied) return applied;
  }
  return Done{};
}

Result<> settle_torchrun(Draft& draft) {
  settle_logs(draft);
  note_what_is_not_done(draft);
  if (!draft.speaks(Dialect::kTorchrun)) return Done{};
  if (auto settled = settle_program(draft); !settled) return settled;
  return settle_nodes(draft);
}

}  // namespace dlrun
