#include "slurm/srun_command.hpp"

#include "base/text.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

// These tests read the command; srun only has to be found.
Result<Command> build(SrunRequest request, const Environment& changes) {
  const Script srun("srun", "");
  request.agent_command = {"/opt/dlrun", "--agent=tcp"};
  return srun_command(request, with({{"PATH", srun.directory()}}, changes));
}

Result<Command> in_job(std::vector<Host> hosts, const Environment& changes = {}) {
  return build({.hosts = std::move(hosts)}, with({{"SLURM_JOB_ID", "7"}}, changes));
}

Result<Command> from_login(std::vector<std::string> user_arguments, const Environment& changes = {}) {
  return build({.hosts = {{}, {}}, .allocate = true, .gpus_per_node = 4, .user_arguments = std::move(user_arguments)},
               changes);
}

std::string line(const Result<Command>& command) {
  return command ? join(command->arguments, " ") : command.error().message;
}

bool claims_every_gpu(const Result<Command>& command) { return command->environment.contains("SLURM_GPUS_PER_SOCKET"); }

Host answered(const std::string& name, std::optional<int> gpus, const std::string& others = "") {
  return {.name = name, .gpu_count = gpus, .other_gres = others};
}

TEST_CASE("a step has one overlapping task on each listed node") {
  CHECK(line(in_job({{.name = "n2"}, {.name = "n3"}})) ==
        "srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --job-name=dlrun --export=ALL --input=all --mpi=none "
        "--cpu-bind=none --kill-on-bad-exit=0 --wait=0 --no-kill --nodelist=n[2-3] --overlap --quiet --mem=0 "
        "-- /opt/dlrun --agent=tcp");
}

TEST_CASE("srun inherits the job's identity but no option and no mask") {
  const Environment kept = {{"SLURM_CONF", "/s"}, {"SLURM_ARRAY_TASK_ID", "3"}, {"LD_LIBRARY_PATH", "/lib"}};
  Environment all = kept;
  for (const char* name : {"SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_MEM_PER_GPU", "SLURM_TRES_PER_TASK", "PMIX_RANK",
                           "SRUN_CPUS_PER_TASK", "SLURM_NEW_OPTION", "SLURM_PARTITION", "CUDA_VISIBLE_DEVICES"}) {
    all[name] = "1";
  }
  Environment passed = in_job({{.name = "n1"}}, all)->environment;
  passed.erase("PATH");
  CHECK(passed == with(kept, {{"SLURM_JOB_ID", "7"}, {"SLURM_OOM_KILL_STEP", "0"}}));
}

TEST_CASE("every GPU is claimed, with the job's other resources") {
  const auto uneven = in_job({answered("n1", 4, "nic:1"), answered("n2", 1, "nic:1")});
  CHECK(contains(line(uneven), " --gres=nic:1 "));
  CHECK(claims_every_gpu(uneven));
  const auto shards = in_job({answered("n1", std::nullopt, "shard:2")}, {{"SLURM_GPUS_ON_NODE", "1"}});
  CHECK(!contains(line(shards), "--gres"));
  CHECK(!claims_every_gpu(shards));
}

TEST_CASE("without the controller's answer, GPUs are claimed when the variables show some") {
  const std::vector<Host> hosts = {{.name = "n1"}};
  for (const char* name : {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_ON_NODE"}) {
    CHECK(claims_every_gpu(in_job(hosts, {{name, "2"}})));
    CHECK(!claims_every_gpu(in_job(hosts, {{name, "0"}})));
  }
  CHECK(claims_every_gpu(in_job(hosts, {{"SLURM_TRES_PER_TASK", "cpu=2,gres/gpu=1"}})));
  CHECK(!claims_every_gpu(in_job(hosts, {{"SLURM_GPUS_ON_NODE", "1"}, {"SLURM_SHARDS_ON_NODE", "2"}})));
}

TEST_CASE("each component is named, the first too, and has its own GPUs") {
  const Environment job = {{"SLURM_JOB_ID_HET_GROUP_0", "7"},
                           {"SLURM_JOB_ID_HET_GROUP_1", "8"},
                           {"SLURM_GPUS_ON_NODE", "2"},
                           {"SLURMD_NODENAME", "n1"}};
  const auto first = in_job({{.name = "n1"}}, job);
  CHECK(contains(line(first), " --het-group=0 "));
  CHECK(claims_every_gpu(first));
  const std::vector<Host> second = {{.name = "n2", .component = 1}};
  CHECK(contains(line(in_job(second, job)), " --het-group=1 "));
  CHECK(!claims_every_gpu(in_job(second, job)));
  CHECK(claims_every_gpu(in_job(second, with(job, {{"SLURM_GPUS_HET_GROUP_1", "3"}}))));
}

TEST_CASE("a heterogeneous job that srun allocated needs the controller's answer") {
  CHECK(contains(line(in_job({answered("n1", 4)}, {{"SLURM_HET_SIZE", "2"}})), " --het-group=0 "));
  CHECK(contains(line(in_job({{.name = "n1"}}, {{"SLURM_HET_SIZE", "2"}})), "without an answer from scontrol"));
}

TEST_CASE("a new job has a task for each worker, and the user's defaults") {
  const auto command = from_login({"-p", "gpu"}, {{"SLURM_ACCOUNT", "vision"}, {"SLURM_JOB_ID", "7"}});
  CHECK(contains(line(command), " --nodes=2 --ntasks=8 --ntasks-per-node=4 "));
  CHECK(contains(line(command), " --gres=gpu:4 -p gpu -- /bin/sh "));
  CHECK(command->environment.contains("SLURM_ACCOUNT"));
  CHECK(!command->environment.contains("SLURM_JOB_ID"));
}

TEST_CASE("only a node's first task becomes the agent, with its arguments unchanged") {
  auto words = from_login({})->arguments;
  words.erase(words.begin(), words.end() - 6);
  words.resize(4);
  words.insert(words.end(), {"/bin/echo", "a  $b"});
  CHECK(*capture_output({words[0], words, {{"SLURM_LOCALID", "0"}}}, kMinute) == "a  $b\n");
  CHECK(*capture_output({words[0], words, {{"SLURM_LOCALID", "1"}}}, kMinute) == "");
}

TEST_CASE("the user's own request replaces dlrun's") {
  for (const char* option : {"-c8", "--cpus-per-task=8", "--cpus-per-gpu=2"}) {
    CHECK(contains(line(from_login({option})), " --ntasks=2 --ntasks-per-node=1 "));
  }
  CHECK(!contains(line(from_login({"--gres", "gpu:a100:8"})), "gpu:4"));
  CHECK(!contains(line(from_login({"-G8"})), "gpu:4"));
  CHECK(!contains(line(from_login({}, {{"SLURM_GRES", "gpu:a100:8"}})), "gpu:4"));
  CHECK(contains(line(from_login({"--gres=gpu_memory:8G"})), " --gpus-per-node=4 "));
}

TEST_CASE("an option that would break the agents is refused by name") {
  for (const char* word : {"-n8", "--nodes=3", "--label", "--pty", "-olog", "--gpus-per-task=1", "gpu", "--", ""}) {
    CHECK(line(from_login({"--time=5", word})).starts_with("--slurm-arg " + quote(word)));
  }
  CHECK(!from_login({"--exclusive"}));
  CHECK(!from_login({}, {{"SLURM_EXCLUSIVE", ""}}));
  CHECK(from_login({"--exclusive", "-c", "64"}));
}

TEST_CASE("srun must exist, and named hosts need a job") {
  CHECK(line(in_job({{.name = "n1"}}, {{"PATH", "/nonexistent"}})) == "srun is not on PATH");
  CHECK(contains(line(build({.hosts = {{.name = "n1"}}}, {})), "outside a Slurm job"));
}

}  // namespace
}  // namespace dlrun
