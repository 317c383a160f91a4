#include "plan/placement.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

using Counts = std::vector<int>;
using Ids = std::vector<std::string>;

Grant gpus(int count) {
  Ids ids;
  for (int id = 0; id < count; ++id) ids.push_back("GPU-" + std::to_string(id));
  return ids;
}

Counts counts(const std::vector<Host>& hosts, const Shape& shape, const std::vector<Grant>& grants) {
  const auto plan = make_plan(hosts, shape, grants);
  REQUIRE(plan);
  return world_of(*plan).workers;
}

std::string refusal(const std::vector<Host>& hosts, const Shape& shape, const std::vector<Grant>& grants) {
  const auto plan = make_plan(hosts, shape, grants);
  REQUIRE_FALSE(plan);
  return plan.error().message;
}

const std::vector<Host> kBare = {{"a"}, {"b"}};
const std::vector<Host> kSlotted = {{.name = "a", .slots = 4}, {.name = "b", .slots = 2}};

}  // namespace

TEST_CASE("without a count, a node gets a worker for each GPU, else for each slot or task, else one") {
  CHECK(counts(kBare, {}, {gpus(4), gpus(2)}) == Counts{4, 2});
  CHECK(counts(kSlotted, {}, {gpus(8), gpus(1)}) == Counts{4, 1});
  CHECK(counts(kSlotted, {}, {gpus(0), gpus(0)}) == Counts{4, 2});
  CHECK(counts(kBare, {}, {gpus(0), gpus(0)}) == Counts{1, 1});
  const std::vector<Host> scheduled = {{.name = "a", .tasks = 1}, {.name = "b", .tasks = 3}};
  CHECK(counts(scheduled, {}, {gpus(4), gpus(0)}) == Counts{4, 3});
}

TEST_CASE("ranks are numbered by node, and each gets its own GPU") {
  const auto plan = make_plan(kBare, {.gpus_per_node = 2}, {gpus(4), Ids{"7", "3"}});
  REQUIRE(plan);
  CHECK(plan->nodes[1].first_rank == 2);
  CHECK(plan->nodes[1].gpu_of(0) == "7");
  CHECK(plan->nodes[1].gpu_of(1) == "3");
  CHECK(plan->nodes[0].gpus->ids.size() == 4);
  CHECK_FALSE(plan->nodes[0].gpus->narrowed);
}

TEST_CASE("-n fills nodes in order, unless -N spreads it or nothing tells their size") {
  CHECK(counts(kSlotted, {.workers = 5}, {gpus(0), gpus(0)}) == Counts{4, 1});
  CHECK(counts(kSlotted, {.workers = 3}, {gpus(0), gpus(0)}) == Counts{3});
  CHECK(counts(kSlotted, {.nodes = 2, .workers = 3}, {gpus(0), gpus(0)}) == Counts{2, 1});
  CHECK(counts(kBare, {.workers = 7}, {gpus(0), gpus(0)}) == Counts{4, 3});
  CHECK(counts(kBare, {.gpus_per_node = 4, .workers = 6}, {gpus(4), gpus(2)}) == Counts{4, 2});
}

TEST_CASE("impossible counts name the node or the limit") {
  CHECK(refusal(kBare, {.gpus_per_node = 4}, {gpus(4), gpus(2)}) == "b has 2 GPUs for this job, but -g asks for 4");
  CHECK(refusal(kSlotted, {.workers = 7}, {gpus(0), gpus(0)}).find("6 slots") != std::string::npos);
  CHECK(refusal({{.name = "a", .origin = "hosts:3", .max_slots = 2}}, {.workers_per_node = 3}, {gpus(0)})
            .starts_with("hosts:3: a has max_slots=2"));
  CHECK(refusal(kBare, {.named_ranks = {{"--stdin", 2}}}, {gpus(0), gpus(0)}).starts_with("--stdin names rank 2"));
  CHECK_FALSE(select_hosts({"hosts", kBare}, {.nodes = 3}));
  CHECK_FALSE(select_hosts({"hosts", kBare}, {.nodes = 2, .workers = 1}));
}

TEST_CASE("--include and --exclude pick positions in the grant") {
  const auto plan = make_plan({{.name = "a", .included_devices = {1, 2, 3}, .excluded_devices = {2}}}, {}, {gpus(4)});
  REQUIRE(plan);
  CHECK(plan->world_size == 2);
  CHECK(plan->nodes[0].gpus->ids == Ids{"GPU-1", "GPU-3"});
  CHECK(plan->nodes[0].gpus->narrowed);
  CHECK(refusal({{.name = "a", .included_devices = {4}}}, {}, {gpus(4)}).starts_with("--include names device 4 of a"));
}

TEST_CASE("a plan is provisional only where unknown GPUs could change it") {
  CHECK(make_plan(kSlotted, {}, {std::nullopt, gpus(0)})->provisional);
  CHECK_FALSE(make_plan(kSlotted, {.gpus_per_node = 2}, {std::nullopt, std::nullopt})->provisional);
  CHECK(counts({{.name = "a", .gpu_count = 3}}, {}, {std::nullopt}) == Counts{3});
}

TEST_CASE("pretend nodes take turns on the real GPUs") {
  const auto plan = make_plan(kBare, {.gpus_per_node = 2, .pretend_gpus = true}, {gpus(3), gpus(3)});
  REQUIRE(plan);
  CHECK(plan->nodes[1].gpu_of(0) == "GPU-2");
  CHECK(plan->nodes[1].gpu_of(1) == "GPU-0");
  CHECK(plan->nodes[1].device_of(1) == 1);
  CHECK(plan->nodes[1].gpus->rehearsal);
}

}  // namespace dlrun
