#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/flag_search.hpp"
#include "cli/peer_dialects.hpp"
#include "cli/setters.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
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
