#include "variables/ranks.hpp"

#include <algorithm>
#include <array>
#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/masks.hpp"
#include "variables/nesting.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

constexpr const char* kJaxDevices = "JAX_LOCAL_DEVICE_IDS";

// -x may replace these.
constexpr std::array kChoosable = {"MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS"};

void add_own_variables(const RankContext& context, Environment& variables) {
  variables["DLRUN_JOB_ID"] = context.job.id;
  if (!context.node.host.empty()) variables["DLRUN_HOST"] = context.node.host;
  variables["DLRUN_ATTEMPT"] = std::to_string(context.world.attempt);
  variables["DLRUN_WRITER_RANK"] = std::to_string(context.job.output.writer_rank);
  variables["DLRUN_IS_WRITER"] = context.rank() == context.job.output.writer_rank ? "1" : "0";
  variables["DLRUN_IS_NODE_LEADER"] = context.local_rank == 0 ? "1" : "0";
  add_device_variables(context, variables);
}

void add_output_variables(const RankContext& context, Environment& variables) {
  const OutputOptions& output = context.job.output;
  if (!context.socket.empty()) variables["DLRUN_SOCKET"] = context.socket;
  if (!context.scratch.empty()) variables["DLRUN_SCRATCH"] = context.scratch;
  if (output.directory.empty()) return;
  variables["DLRUN_OUTPUT_DIR"] = output.directory;
  variables["DLRUN_RANK_DIR"] = rank_directory(context.job, context.rank());
  if (output.per_node) variables["DLRUN_OUTPUT_PER_NODE"] = "1";
  if (!context.world.resume_from.empty()) variables["DLRUN_RESUME_FROM"] = context.world.resume_from;
}

// These give way to the user's own values.
Environment defaults(const RankContext& context) {
  const NodePlan& node = context.node;
  Environment variables{{"PYTHONUNBUFFERED", "1"}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}};
  if (node.workers > 1 || (context.job.simulated && context.world.size > 1)) variables["OMP_NUM_THREADS"] = "1";
  add_device_defaults(context, variables);
  add_peer_defaults(context, variables);
  return variables;
}

// An inherited list of GPUs is for a worker that has the node to itself.
bool drops_jax_devices(const RankContext& context) {
  return context.node.workers > 1 && !context.job.overrides.contains(kJaxDevices);
}

void add_identity_variables(const RankContext& context, Environment& variables) {
  add_own_variables(context, variables);
  add_output_variables(context, variables);
  add_torchrun_variables(context, variables);
  add_peer_variables(context, variables);
}

// These replace whatever was there.
Environment identity(const RankContext& context, const Environment& base) {
  Environment variables;
  add_identity_variables(context, variables);
  if (base.contains("SLURM_JOB_ID")) add_slurm_variables(context, variables);
  for (const char* name : kChoosable) {
    if (const auto chosen = lookup(context.job.overrides, name)) variables[name] = *chosen;
  }
  return variables;
}

// From a worker that has all of them.
std::vector<std::string> names_set_by(void (*table)(const RankContext&, Environment&)) {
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

Environment rank_variables(const RankContext& context, const Environment& base) {
  Environment variables = identity(context, base);
  for (auto& [name, value] : defaults(context)) {
    if (!base.contains(name) || (name == kJaxDevices && drops_jax_devices(context))) variables[name] = std::move(value);
  }
  return variables;
}

std::vector<std::string> default_names(const RankContext& context) {
  std::vector<std::string> names;
  for (const auto& [name, value] : defaults(context)) names.push_back(name);
  return names;
}

Environment worker_environment(const RankContext& context, Environment base) {
  remove_replaced_masks(context, base);
  if (drops_jax_devices(context)) base.erase(kJaxDevices);
  for (const auto& [name, value] : defaults(context)) set_default(base, name, value);
  if (base.contains("SLURM_JOB_ID")) record_slurm(context.job, base);
  for (auto& [name, value] : identity(context, base)) base[name] = std::move(value);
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

namespace {

bool sets_mask(const RankContext& context) {
  const auto& gpus = context.node.gpus;
  return gpus && !gpus->ids.empty() &&
         (gpus->narrowed || context.hardware.binding.one_gpu || context.hardware.machine.mask_is_wrong);
}

}  // namespace

void add_device_variables(const RankContext& context, Environment& variables) {
  const auto device = context.node.device_of(context.local_rank);
  if (!device || !context.node.gpus) return;
  const auto& ids = context.node.gpus->ids;
  const bool one_gpu = context.hardware.binding.one_gpu;
  variables["DLRUN_DEVICE"] = std::to_string(one_gpu ? 0 : *device);
  variables["DLRUN_GPU"] = ids[*device];
  if (!sets_mask(context)) return;
  const auto block = context.binding().gpus;
  variables[context.hardware.machine.mask_variable] =
      one_gpu && block.empty() ? ids[*device] : join(one_gpu ? block : ids, ",");
}

void add_device_defaults(const RankContext& context, Environment& variables) {
  if (context.hardware.machine.needs_bus_order) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  if (const std::string nic = context.binding().nic; !nic.empty()) variables["DLRUN_NIC"] = nic;
  // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
  if (context.node.gpus && context.node.gpus->rehearsal)
    variables["NCCL_HOSTID"] = format("{}-rank{}", context.job.id, context.rank());
}

void remove_replaced_masks(const RankContext& context, Environment& base) {
  // They would be applied to what the new mask leaves.
  if (sets_mask(context) && context.hardware.machine.mask_variable == kRocmMask) {
    for (const char* name : kSecondRocmMasks) base.erase(name);
  }
}

// What programs that were written for mpirun, deepspeed or horovodrun read.

namespace {

void add_open_mpi_variables(const RankContext& context, Environment& variables) {
  variables["OMPI_COMM_WORLD_RANK"] = std::to_string(context.rank());
  variables["OMPI_COMM_WORLD_SIZE"] = std::to_string(context.world.size);
  variables["OMPI_COMM_WORLD_LOCAL_RANK"] = std::to_string(context.shown_local_rank());
  variables["OMPI_COMM_WORLD_LOCAL_SIZE"] = std::to_string(context.node.workers);
}

void add_jax_variables(const RankContext& context, Environment& variables) {
  const World& world = context.world;
  if (world.master_address.empty() || world.ports.jax == 0) return;
  const std::string coordinator = endpoint(world.master_address, world.ports.jax);
  variables["JAX_COORDINATOR_ADDRESS"] = coordinator;
  // JAX has no variable for a rank. It takes Open MPI's where this one exists; nothing calls the address.
  const bool ipv6 = coordinator.starts_with('[');
  variables["OMPI_MCA_orte_hnp_uri"] = format("{}{}://{}", kOwnMpirunName, ipv6 ? "tcp6" : "tcp", coordinator);
}

void add_deepspeed_variables(const RankContext& context, Environment& variables) {
  variables["LOCAL_SIZE"] = std::to_string(context.node.workers);
  variables["CROSS_RANK"] = std::to_string(context.node.node_rank);
  variables["CROSS_SIZE"] = std::to_string(context.world.hosts.size());
}

void add_horovod_variables(const RankContext& context, Environment& variables) {
  const World& world = context.world;
  variables["HOROVOD_RANK"] = std::to_string(context.rank());
  variables["HOROVOD_SIZE"] = std::to_string(world.size);
  variables["HOROVOD_LOCAL_RANK"] = std::to_string(context.local_rank);
  variables["HOROVOD_LOCAL_SIZE"] = std::to_string(context.node.workers);
  if (!context.node.host.empty()) variables["HOROVOD_HOSTNAME"] = context.node.host;
  // Unlike DeepSpeed's, these count only the nodes that have a worker of this local rank.
  const auto has_peer = [&](int workers) { return workers > context.local_rank; };
  const auto nodes = world.workers.begin();
  variables["HOROVOD_CROSS_RANK"] = std::to_string(std::count_if(nodes, nodes + context.node.node_rank, has_peer));
  variables["HOROVOD_CROSS_SIZE"] = std::to_string(std::count_if(nodes, world.workers.end(), has_peer));

  if (!context.job.frameworks.horovod_gloo || world.master_address.empty() || world.ports.horovod == 0) return;
  variables["HOROVOD_GLOO_RENDEZVOUS_ADDR"] = world.master_address;
  variables["HOROVOD_GLOO_RENDEZVOUS_PORT"] = std::to_string(world.ports.horovod);
}

}  // namespace

std::string endpoint(const std::string& address, int port) {
  return address.find(':') == std::string::npos ? format("{}:{}", address, port) : format("[{}]:{}", address, port);
}

void add_peer_variables(const RankContext& context, Environment& variables) {
  add_open_mpi_variables(context, variables);
  add_jax_variables(context, variables);
  add_deepspeed_variables(context, variables);
  add_horovod_variables(context, variables);
}

void add_peer_defaults(const RankContext& context, Environment& variables) {
  const NodePlan& node = context.node;
  // Only on request: a Horovod that was built without Gloo crashes on these.
  if (context.job.frameworks.horovod_gloo) {
    variables["HOROVOD_CONTROLLER"] = variables["HOROVOD_CPU_OPERATIONS"] = "gloo";
    if (!node.interface.empty()) variables["HOROVOD_GLOO_IFACE"] = node.interface;
  }
  // Without a GPU, Accelerate makes each worker a world of its own unless it is told that this is meant.
  if (context.job.simulated && context.hardware.machine.gpus.empty()) variables["ACCELERATE_USE_CPU"] = "true";
  // JAX would take the local rank for the GPU's ordinal.
  if (const auto device = context.device(); device && *device != context.shown_local_rank())
    variables["JAX_LOCAL_DEVICE_IDS"] = std::to_string(*device);
}

namespace {

// 2, 2, 2, 1 is "2(x3),1".
std::string run_lengths(const std::vector<int>& counts) {
  std::vector<std::string> runs;
  for (auto start = counts.begin(); start != counts.end();) {
    const auto end = std::find_if(start, counts.end(), [&](int count) { return count != *start; });
    runs.push_back(end - start == 1 ? std::to_string(*start) : format("{}(x{})", *start, end - start));
    start = end;
  }
  return join(runs, ",");
}

std::string ranks_of(const NodePlan& node) {
  std::string ranks = std::to_string(node.first_rank);
  for (int local_rank = 1; local_rank < node.workers; ++local_rank)
    ranks += format(",{}", node.first_rank + local_rank);
  return ranks;
}

}  // namespace

// Slurm's task is the agent. Frameworks that take their rank from these must see the worker, and Ignite checks them
// against torchrun's, so the whole set is rewritten.
void add_slurm_variables(const RankContext& context, Environment& variables) {
  const World& world = context.world;
  variables["SLURM_PROCID"] = std::to_string(context.rank());
  variables["SLURM_LOCALID"] = std::to_string(context.shown_local_rank());
  variables["SLURM_GTIDS"] = ranks_of(context.node);
  variables["SLURM_NODEID"] = std::to_string(context.node.node_rank);
  variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = variables["SLURM_STEP_NUM_TASKS"] =
      std::to_string(world.size);
  variables["SLURM_NTASKS_PER_NODE"] = std::to_string(context.node.workers);
  variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"] = run_lengths(world.workers);
  variables["SLURM_NNODES"] = variables["SLURM_STEP_NUM_NODES"] = std::to_string(world.hosts.size());
  variables["SLURM_STEP_NODELIST"] = join(world.hosts, ",");
}

namespace {

// Where -x names another port than the store's, rank 0 must listen there, or every rank would wait for ever.
bool finds_hosted_store(const RankContext& context) {
  const FrameworkOptions& options = context.job.frameworks;
  const auto chosen = lookup(context.job.overrides, "MASTER_PORT");
  return options.hosts_store && (!chosen || parse_natural(*chosen) == options.master_port);
}

}  // namespace

void add_torchrun_variables(const RankContext& context, Environment& variables) {
  const World& world = context.world;
  variables["RANK"] = variables["ROLE_RANK"] = std::to_string(context.rank());
  variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = std::to_string(world.size);
  variables["LOCAL_RANK"] = std::to_string(context.shown_local_rank());
  variables["LOCAL_WORLD_SIZE"] = std::to_string(context.node.workers);
  variables["GROUP_RANK"] = variables["NODE_RANK"] = std::to_string(context.node.node_rank);
  variables["GROUP_WORLD_SIZE"] = std::to_string(world.hosts.size());
  variables["ROLE_NAME"] = context.job.torchrun.role;
  if (!world.master_address.empty()) variables["MASTER_ADDR"] = world.master_address;
  if (!world.master_name.empty()) variables["MASTER_ADDR"] = world.master_name;
  if (world.ports.master != 0) variables["MASTER_PORT"] = std::to_string(world.ports.master);

  // Lightning takes the run id as the sign that it need not start workers itself, nor requeue the job.
  if (!context.job.frameworks.requeues_itself)
    variables["TORCHELASTIC_RUN_ID"] = context.job.torchrun.run_id.value_or(context.job.id);
  variables["TORCHELASTIC_RESTART_COUNT"] = std::to_string(world.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(context.job.recovery.max_restarts);
  variables["TORCHELASTIC_SIGNALS_TO_HANDLE"] = context.job.torchrun.signals_to_handle;
  variables["TORCHELASTIC_USE_AGENT_STORE"] = finds_hosted_store(context) ? "True" : "False";
  variables["TORCHELASTIC_ERROR_FILE"] = error_file_path(context);
}

}  // namespace dlrun
