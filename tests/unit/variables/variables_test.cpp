#include <doctest/doctest.h>

#include "variables/forwarding.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

TEST_CASE("a node keeps its own mask and login, and takes the user's other variables") {
  const Environment user{{"CUDA_VISIBLE_DEVICES", "0"}, {"SSH_AUTH_SOCK", "/a"},
                         {"SLURM_CPUS_ON_NODE", "1"},   {"PATH", "/mine"},
                         {"HOME", "/missing"},          {"TMPDIR", "/scratch"}};
  const JobSpec job{.directory = "/work", .forwarded = forwardable(user), .overrides = {{"PATH", "/given"}}};
  const Environment own{{"CUDA_VISIBLE_DEVICES", "4,5"}, {"HOME", "/home"}, {"PATH", "/bin"}, {"PMI_RANK", "1"}};
  CHECK(node_environment(own, job, [](const std::string& path) { return path == "/scratch"; }) ==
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

TEST_CASE("NCCL is given an exact name where a prefix would match two interfaces") {
  const JobSpec job;
  const World world{.size = 1, .hosts = {"a"}, .workers = {1}};
  const NodePlan node{.interface = "eth1", .interface_is_prefix = true};
  CHECK(rank_variables({job, world, node, {}, 0}, {}).at("NCCL_SOCKET_IFNAME") == "=eth1");
  CHECK_FALSE(rank_variables({job, world, node, {}, 0}, {{"NCCL_SOCKET_IFNAME", "ib"}}).contains("NCCL_SOCKET_IFNAME"));
}

TEST_CASE("the user may set the master's address and a mask, but no rank") {
  for (const char* name : {"RANK", "WORLD_SIZE", "DLRUN_IS_WRITER", "DLRUN_GPU"}) CHECK(is_reserved_variable(name));
  for (const char* name : {"MASTER_PORT", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"}) {
    CHECK_FALSE(is_reserved_variable(name));
  }
}

}  // namespace dlrun
