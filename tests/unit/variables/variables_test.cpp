#include <doctest/doctest.h>

#include "variables/forwarding.hpp"
#include "variables/nesting.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

TEST_CASE("a node keeps its own mask and login, and takes the user's other variables") {
  const Environment user{{"CUDA_VISIBLE_DEVICES", "0"}, {"SSH_AUTH_SOCK", "/a"},
                         {"SLURM_CPUS_ON_NODE", "1"},   {"PATH", "/mine"},
                         {"HOME", "/missing"},          {"TMPDIR", "/scratch"}};
  const JobSpec job{.directory = "/work", .forwarded = forwardable(user), .overrides = {{"PATH", "/given"}}};
  const Environment own{{"CUDA_VISIBLE_DEVICES", "4,5"}, {"HOME", "/home"}, {"PATH", "/bin"}, {"PMI_RANK", "1"}};
  CHECK(node_environment(own, job, [](auto&, const std::string& value) { return value != "/missing"; }) ==
        Environment{{"CUDA_VISIBLE_DEVICES", "4,5"},
                    {"HOME", "/home"},
                    {"PATH", "/given"},
                    {"PWD", "/work"},
                    {"TMPDIR", "/scratch"}});
}

TEST_CASE("Slurm's task variables describe the worker, and only inside a job") {
  const JobSpec job;
  const World world{.size = 7, .hosts = {"a", "b", "c", "d"}, .workers = {2, 2, 2, 1}};
  const NodePlan node{.host = "b", .node_rank = 1, .first_rank = 2, .workers = 2};
  const auto variables = rank_variables({job, world, node, {}, 1}, {{"SLURM_JOB_ID", "9"}});
  CHECK(variables.at("SLURM_PROCID") == "3");
  CHECK(variables.at("SLURM_TASKS_PER_NODE") == "2(x3),1");
  CHECK_FALSE(rank_variables({job, world, node, {}, 1}, {}).contains("SLURM_PROCID"));
}

TEST_CASE("the user may set the master's address and a mask, but no rank") {
  for (const char* name : {"RANK", "WORLD_SIZE", "DLRUN_IS_WRITER", "DLRUN_GPU"}) CHECK(is_reserved_variable(name));
  for (const char* name : {"MASTER_PORT", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"}) {
    CHECK_FALSE(is_reserved_variable(name));
  }
}

TEST_CASE("Horovod's cross ranks skip the nodes without that local rank, and DeepSpeed's do not") {
  const JobSpec job;
  const World world{.size = 5, .hosts = {"a", "b", "c"}, .workers = {2, 1, 2}};
  const NodePlan node{.host = "c", .node_rank = 2, .first_rank = 3, .workers = 2};
  const auto variables = rank_variables({job, world, node, {}, 1}, {});
  CHECK(variables.at("HOROVOD_CROSS_RANK") + variables.at("HOROVOD_CROSS_SIZE") == "12");
  CHECK(variables.at("CROSS_RANK") + variables.at("CROSS_SIZE") == "23");
}

namespace {

const Environment kScript{{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "1"}, {"PET_NNODES", "1"}, {"OMPI_MCA_btl", "tcp"}};

Environment with_more(Environment variables, const Environment& more) {
  for (const auto& [name, value] : more) variables[name] = value;
  return variables;
}

Environment second_worker(const JobSpec& job, const Environment& base, bool one_gpu = false) {
  const World world{.size = 2, .hosts = {"a"}, .workers = {2}, .master_address = "fd00::1", .ports = {1, 2, 3}};
  const NodePlan node{.host = "a", .workers = 2, .gpus = NodeGpus{.ids = {"4", "5"}}, .interface = "lo"};
  Hardware hardware;
  hardware.binding.one_gpu = one_gpu;
  return worker_environment({job, world, node, hardware, 1}, base);
}

Environment worker_in_step() {
  const Environment step{{"SLURM_STEP_ID", "0"}, {"SLURM_SRUN_COMM_PORT", "40000"}};
  return with_more(second_worker({.id = "9-ab", .forwarded = kScript}, with_more(kScript, step)),
                   {{"PMIX_NAMESPACE", "dlrun-9-ab"}, {"PMI_PORT", "a:1"}});
}

}  // namespace

TEST_CASE("JAX is told the coordinator, and the GPU where that is not the local rank") {
  CHECK(second_worker({}, {}).at("JAX_COORDINATOR_ADDRESS") == "[fd00::1]:2");
  CHECK_FALSE(second_worker({}, {{"JAX_LOCAL_DEVICE_IDS", "0,1"}}).contains("JAX_LOCAL_DEVICE_IDS"));
  CHECK(second_worker({}, {}, true).at("JAX_LOCAL_DEVICE_IDS") == "0");
}

TEST_CASE("a dry run shows the list of GPUs that replaces an inherited one") {
  const World world{.size = 2, .hosts = {"a"}, .workers = {2}};
  const NodePlan node{.host = "a", .workers = 2, .gpus = NodeGpus{.ids = {"4", "5"}}};
  Hardware hardware;
  hardware.binding.one_gpu = true;
  const auto shown = rank_variables({{}, world, node, hardware, 1}, {{"JAX_LOCAL_DEVICE_IDS", "0,1"}});
  CHECK(lookup(shown, "JAX_LOCAL_DEVICE_IDS") == "0");
}

TEST_CASE("a virtual local rank is the same under each name that frameworks compare") {
  const auto variables = second_worker({.binding = {.virtual_local_rank = true}}, kScript, true);
  for (const char* name : {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"})
    CHECK(variables.at(name) == "0");
}

TEST_CASE("the hosted store is announced only where the workers will find it") {
  JobSpec job{.frameworks = {.hosts_store = true}};
  CHECK(second_worker(job, {}).at("TORCHELASTIC_USE_AGENT_STORE") == "True");
  job.overrides["MASTER_PORT"] = "29500";
  CHECK(second_worker(job, {}).at("TORCHELASTIC_USE_AGENT_STORE") == "False");
  job.frameworks.master_port = 29500;
  CHECK(second_worker(job, {}).at("TORCHELASTIC_USE_AGENT_STORE") == "True");
}

TEST_CASE("the original environment is the script's, and what the worker has changed") {
  CHECK(original_environment(worker_in_step()) == kScript);
  const Environment changed{{"OMP_NUM_THREADS", "8"}};
  CHECK(original_environment(with_more(worker_in_step(), changed)) == with_more(kScript, changed));
  CHECK(original_environment(with_more(kScript, {{"RANK", "3"}})).contains("RANK"));  // Not a worker.
}

TEST_CASE("a nested dlrun sees no launcher but one that came after the worker") {
  const Environment direct = without_outer_worker(worker_in_step());
  for (const auto& variable : direct) {
    const std::string& name = variable.first;
    CAPTURE(name);
    CHECK((name.starts_with("SLURM_") || name == "DLRUN_JOB_ID" || name == "OMPI_MCA_btl"));
  }
  CHECK(direct.contains("DLRUN_JOB_ID"));
  CHECK(direct.contains("SLURM_STEP_NODELIST"));
  CHECK_FALSE(
      without_outer_worker(with_more(worker_in_step(), {{"SLURM_JOB_ID", "10"}})).contains("SLURM_STEP_NODELIST"));

  for (const Environment& launcher : std::vector<Environment>{
           {{"SLURM_SRUN_COMM_PORT", "40001"}, {"SLURM_JOB_ID", "10"}, {"SLURM_STEP_ID", "0"}},
           {{"OMPI_MCA_orte_hnp_uri", "77.0;tcp://a:1"}, {"OMPI_COMM_WORLD_RANK", "1"}, {"PMIX_NAMESPACE", "78"}},
           {{"PRTE_LAUNCHED", "1"}, {"OMPI_COMM_WORLD_RANK", "1"}},
           {{"PMI_FD", "5"}, {"PMI_RANK", "1"}}}) {
    const Environment nested = without_outer_worker(with_more(worker_in_step(), launcher));
    CHECK_FALSE(nested.contains("DLRUN_JOB_ID"));
    CHECK(with_more(nested, launcher) == nested);
  }
}

}  // namespace dlrun
