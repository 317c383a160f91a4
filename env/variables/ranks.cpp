#include "variables/ranks.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "variables/nesting.hpp"

namespace dlrun {
namespace {

constexpr const char* kJaxDevices = "JAX_LOCAL_DEVICE_IDS";

// -x may replace these.
constexpr std::array kChoosable = {"MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS"};

void add_own_variables(const Seat& seat, Environment& variables) {
  variables["DLRUN_JOB_ID"] = seat.job.id;
  if (!seat.node.host.empty()) variables["DLRUN_HOST"] = seat.node.host;
  variables["DLRUN_ATTEMPT"] = std::to_string(seat.world.attempt);
  variables["DLRUN_WRITER_RANK"] = std::to_string(seat.job.output.writer_rank);
  variables["DLRUN_IS_WRITER"] = seat.rank() == seat.job.output.writer_rank ? "1" : "0";
  variables["DLRUN_IS_NODE_LEADER"] = seat.local_rank == 0 ? "1" : "0";
  add_device_variables(seat, variables);
}

void add_output_variables(const Seat& seat, Environment& variables) {
  const OutputOptions& output = seat.job.output;
  if (!seat.socket.empty()) variables["DLRUN_SOCKET"] = seat.socket;
  if (!seat.scratch.empty()) variables["DLRUN_SCRATCH"] = seat.scratch;
  if (output.directory.empty()) return;
  variables["DLRUN_OUTPUT_DIR"] = output.directory;
  variables["DLRUN_RANK_DIR"] = rank_directory(seat.job, seat.rank());
  if (output.per_node) variables["DLRUN_OUTPUT_PER_NODE"] = "1";
  if (!seat.world.resume_from.empty()) variables["DLRUN_RESUME_FROM"] = seat.world.resume_from;
}

// These give way to the user's own values.
Environment defaults(const Seat& seat) {
  const NodePlan& node = seat.node;
  Environment variables{{"PYTHONUNBUFFERED", "1"}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}};
  if (node.workers > 1 || (seat.job.simulated && seat.world.size > 1)) variables["OMP_NUM_THREADS"] = "1";
  add_device_defaults(seat, variables);
  add_peer_defaults(seat, variables);
  return variables;
}

// An inherited list of GPUs is for a worker that has the node to itself.
bool drops_jax_devices(const Seat& seat) { return seat.node.workers > 1 && !seat.job.overrides.contains(kJaxDevices); }

void add_identity_variables(const Seat& seat, Environment& variables) {
  add_own_variables(seat, variables);
  add_output_variables(seat, variables);
  add_torchrun_variables(seat, variables);
  add_peer_variables(seat, variables);
}

// These replace whatever was there.
Environment identity(const Seat& seat, const Environment& base) {
  Environment variables;
  add_identity_variables(seat, variables);
  if (base.contains("SLURM_JOB_ID")) add_slurm_variables(seat, variables);
  for (const char* name : kChoosable) {
    if (const auto chosen = lookup(seat.job.overrides, name)) variables[name] = *chosen;
  }
  return variables;
}

// From a worker that has all of them.
std::vector<std::string> names_set_by(void (*table)(const Seat&, Environment&)) {
  const JobSpec job{.output = {.directory = "/", .per_node = true}, .frameworks = {.horovod_gloo = true}};
  const World world{
      .size = 1, .hosts = {"host"}, .workers = {1}, .master_address = "::1", .ports = {1, 1, 1}, .resume_from = "/"};
  const NodePlan node{.host = "host", .workers = 1, .gpus = NodeGpus{.ids = {"0"}}};
  const Hardware hardware;
  Environment variables;
  table({job, world, node, hardware, 0, "socket", "/"}, variables);
  std::vector<std::string> names;
  for (const auto& [name, value] : variables) names.push_back(name);
  return names;
}

}  // namespace

Environment rank_variables(const Seat& seat, const Environment& base) {
  Environment variables = identity(seat, base);
  for (auto& [name, value] : defaults(seat)) {
    if (!base.contains(name) || (name == kJaxDevices && drops_jax_devices(seat))) variables[name] = std::move(value);
  }
  return variables;
}

std::vector<std::string> default_names(const Seat& seat) {
  std::vector<std::string> names;
  for (const auto& [name, value] : defaults(seat)) names.push_back(name);
  return names;
}

Environment worker_environment(const Seat& seat, Environment base) {
  remove_replaced_masks(seat, base);
  if (drops_jax_devices(seat)) base.erase(kJaxDevices);
  for (const auto& [name, value] : defaults(seat)) set_default(base, name, value);
  if (base.contains("SLURM_JOB_ID")) record_slurm(seat.job, base);
  for (auto& [name, value] : identity(seat, base)) base[name] = std::move(value);
  return base;
}

const std::vector<std::string>& identity_names() {
  static const auto names = names_set_by(add_identity_variables);
  return names;
}

const std::vector<std::string>& slurm_task_names() {
  static const auto names = names_set_by(add_slurm_variables);
  return names;
}

bool is_reserved_variable(std::string_view name) {
  const auto is_among = [&](const auto& names) { return std::find(names.begin(), names.end(), name) != names.end(); };
  return (is_among(identity_names()) && !is_among(kChoosable)) || is_among(slurm_task_names());
}

std::string rank_directory(const JobSpec& job, int rank) { return format("{}/ranks/{}", job.output.directory, rank); }

std::string log_path(const JobSpec& job, int rank, std::string_view suffix) {
  return format("{}/rank{}.{}", job.streams.log_directory, rank, suffix);
}

}  // namespace dlrun
