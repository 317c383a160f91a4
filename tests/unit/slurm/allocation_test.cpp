#include "slurm/allocation.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

Environment batch() {
  return {{"SLURM_JOB_ID", "7"},
          {"SLURM_JOB_NODELIST", "n[1-4]"},
          {"SLURM_NNODES", "4"},
          {"SLURM_TASKS_PER_NODE", "2(x3),1"},
          {"SLURMD_NODENAME", "n1"}};
}

Environment step() {
  return with(batch(), {{"SLURM_STEP_ID", "0"},
                        {"SLURM_STEP_NODELIST", "n[2-3]"},
                        {"SLURM_NNODES", "2"},
                        {"SLURM_STEP_NUM_TASKS", "4"},
                        {"SLURM_STEP_TASKS_PER_NODE", "3,1"},
                        {"SLURM_TASKS_PER_NODE", "3,1"},
                        {"SLURM_PROCID", "0"},
                        {"SLURMD_NODENAME", "n2"}});
}

// As salloc leaves it, with no plain node list.
Environment heterogeneous() {
  return {{"SLURM_JOB_ID", "7"},
          {"SLURM_HET_SIZE", "2"},
          {"SLURM_JOB_ID_HET_GROUP_0", "7"},
          {"SLURM_JOB_ID_HET_GROUP_1", "8"},
          {"SLURM_JOB_NODELIST_HET_GROUP_0", "n1"},
          {"SLURM_JOB_NODELIST_HET_GROUP_1", "n[2-3]"},
          {"SLURM_TASKS_PER_NODE_HET_GROUP_0", "1"},
          {"SLURM_TASKS_PER_NODE_HET_GROUP_1", "3,2"}};
}

// Each host as NAME[+COMPONENT][:TASKS][/GPUS].
std::string describe(const Environment& environment, SlurmScope scope = SlurmScope::kStep) {
  const auto result = slurm_hosts(environment, scope);
  if (!result) return result.error().message;
  if (!*result) return "no job";
  std::vector<std::string> items;
  for (const auto& host : (*result)->hosts) {
    items.push_back(host.name);
    if (host.component > 0) items.back() += format("+{}", host.component);
    if (host.tasks) items.back() += format(":{}", *host.tasks);
    if (host.gpu_count) items.back() += format("/{}", *host.gpu_count);
  }
  return join(items, " ");
}

TEST_CASE("there is no allocation without a job's number and nodes") {
  CHECK(describe({}) == "no job");
  CHECK(describe({{"SLURM_JOB_ID", "7"}}) == "no job");
  CHECK(describe({{"SLURM_JOB_NODELIST", "n1"}}) == "no job");
}

TEST_CASE("a batch script gets the allocation with its counts and its end") {
  CHECK(describe(batch()) == "n1:2 n2:2 n3:2 n4:1");
  const auto result = slurm_hosts(with(batch(), {{"SLURM_JOB_END_TIME", "1900000000"}}), SlurmScope::kStep);
  const HostSet hosts = result->value_or(HostSet{});
  CHECK(hosts.source == "slurm");
  CHECK(hosts.end_time == 1900000000);
  CHECK(hosts.hosts.at(0).origin == "SLURM_JOB_NODELIST");
}

TEST_CASE("a step gives its own nodes, and its counts are not the allocation's") {
  CHECK(describe(step()) == "n2:3 n3:1");
  CHECK(describe(step(), SlurmScope::kAllocation) == "n1 n2 n3 n4");
}

TEST_CASE("salloc's interactive step is no step") {
  const auto environment = with(step(), {{"SLURM_STEP_ID", "4294967290"}});
  CHECK(describe(environment) == "n1 n2 n3 n4");
  CHECK(!own_step_task(environment));
}

TEST_CASE("a job ignores the step and the components of the job that submitted it") {
  CHECK(describe(with(step(), batch())) == "n1:2 n2:2 n3:2 n4:1");
  CHECK(describe(with(step(), {{"SLURM_JOB_NODELIST", "m[1-2]"}})) == "m1:3 m2:1");
  CHECK(describe(with(with(heterogeneous(), batch()), {{"SLURM_JOB_ID", "9"}})) == "n1:2 n2:2 n3:2 n4:1");
}

TEST_CASE("a heterogeneous job gives every component, and a shared node once") {
  CHECK(describe(heterogeneous()) == "n1:1 n2+1:3 n3+1:2");
  CHECK(describe(with(heterogeneous(), {{"SLURM_JOB_NODELIST_HET_GROUP_1", "n[1-2]"}})) == "n1:1 n2+1:2");
  CHECK(describe(with(heterogeneous(), step())) == "n2+1:3 n3+1:1");
}

TEST_CASE("GPUs are counted only where the variables tell") {
  const auto two_here = with(batch(), {{"SLURM_GPUS_ON_NODE", "2"}, {"SLURM_TASKS_PER_NODE", ""}});
  CHECK(describe(two_here) == "n1/2 n2 n3 n4");
  CHECK(describe(with(two_here, {{"SLURM_GPUS_PER_NODE", "a100:2"}})) == "n1/2 n2/2 n3/2 n4/2");
  CHECK(describe(with(two_here, {{"SLURM_GPUS_PER_NODE", "1"}})) == "n1/2 n2 n3 n4");
  CHECK(describe(with(two_here, step())) == "n2:3 n3:1");
}

TEST_CASE("a malformed variable is named") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"SLURM_JOB_ID", "x"},
      {"SLURM_JOB_NODELIST", "n[1-"},
      {"SLURM_JOB_NODELIST", ","},
      {"SLURM_JOB_NODELIST", "-n1"},
      {"SLURM_TASKS_PER_NODE", "2(x"},
      {"SLURM_TASKS_PER_NODE", "2(x0)"},
      {"SLURM_TASKS_PER_NODE", "2(x5)"},
      {"SLURM_TASKS_PER_NODE", "2(x999999999)"},
      {"SLURM_TASKS_PER_NODE", "1,,1"},
      {"SLURM_GPUS_ON_NODE", "-1"},
      {"SLURM_JOB_END_TIME", "soon"},
  };
  for (const auto& change : cases) {
    CAPTURE(change.second);
    CHECK(describe(with(batch(), {change})).starts_with(change.first + ": "));
  }
  CHECK(describe(with(heterogeneous(), {{"SLURM_JOB_NODELIST_HET_GROUP_1", ""}})) ==
        "SLURM_JOB_NODELIST_HET_GROUP_1: names no node");
}

// A worker of dlrun has all of a step's variables but this one.
static Environment step_task() { return with(step(), {{"SLURM_TASK_PID", "1234"}}); }

TEST_CASE("a process knows when it is one of several tasks") {
  const auto task = own_step_task(with(step_task(), {{"SLURM_PROCID", "3"}})).value_or(StepTask{});
  CHECK(task.index == 3);
  CHECK(task.count == 4);
  CHECK(own_step_task(step_task()));
  CHECK(!own_step_task(with(batch(), {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "7"}})));
  CHECK(!own_step_task(with(step_task(), {{"SLURM_STEP_NUM_TASKS", "1"}})));
  CHECK(!own_step_task(step()));
}

TEST_CASE("--pty sets apart only the task with the terminal, since later steps inherit its variable") {
  const auto terminal = with(step_task(), {{"SLURM_PTY_PORT", "4000"}});
  CHECK(!own_step_task(terminal));
  CHECK(own_step_task(with(terminal, {{"SLURM_PROCID", "1"}})));
}

TEST_CASE("a site's own srun counts as configured, and a configuration without srun does not") {
  const Script srun("srun", "");
  CHECK(slurm_is_configured({{"PATH", srun.directory()}}));
  CHECK(!slurm_is_configured({{"PATH", "/nonexistent"}, {"SLURM_CONF", "/opt/slurm/slurm.conf"}}));
}

}  // namespace
}  // namespace dlrun
