#include "plan/binding.hpp"

#include <doctest/doctest.h>

#include <random>
#include <set>

namespace dlrun {
namespace {

using Texts = std::vector<std::string>;

// Two sockets of 8 cores. Core n has the threads n and n + 16.
Machine machine_with(const std::vector<int>& socket_of_gpu, const std::vector<int>& granted_cores = {}) {
  Machine machine;
  for (int core = 0; core < 16; ++core) {
    const bool granted = granted_cores.empty() || std::count(granted_cores.begin(), granted_cores.end(), core) > 0;
    if (granted) machine.cores.push_back({{core, core + 16}, core / 8, core / 8});
  }
  for (const int socket : socket_of_gpu) {
    Locality locality{.numa_node = socket, .ancestors = {0, 1 + socket}};
    for (int cpu = 0; cpu < 32; ++cpu) {
      if (cpu % 16 / 8 == socket) locality.cpus.push_back(cpu);
    }
    machine.gpus.push_back({std::to_string(machine.gpus.size()), "bus", locality});
  }
  machine.pool = machine.gpus;
  return machine;
}

NodeBinding bind(const Machine& machine, int workers, const BindOptions& options = {}) {
  return bind_node(machine, {.workers = workers, .gpus = NodeGpus{machine.gpu_ids()}}, options);
}

Texts cpus_of(const NodeBinding& binding) {
  Texts texts;
  for (const auto& rank : binding.ranks) texts.push_back(describe_ranges(rank.cpus));
  return texts;
}

}  // namespace

TEST_CASE("each rank gets an equal share of the whole cores near its own GPU") {
  const auto binding = bind(machine_with({1, 0, 1, 0}), 4);
  CHECK(cpus_of(binding) == Texts{"8-11,24-27", "0-3,16-19", "12-15,28-31", "4-7,20-23"});
  CHECK(binding.ranks[0].numa_node == 1);
  CHECK(binding.notes.empty());
}

TEST_CASE("a job on some of the GPUs stays on their side") {
  CHECK(cpus_of(bind(machine_with({0, 0, 1, 1}), 2)) == Texts{"0-3,16-19", "4-7,20-23"});
}

TEST_CASE("runs on different GPUs of one socket get different cores") {
  const Machine machine = machine_with({0, 0, 0, 0});
  const auto cpus_for = [&](Texts ids, bool is_counted = true) {
    const int workers = is_counted ? static_cast<int>(ids.size()) : 1;
    return cpus_of(
        bind_node(machine, {.workers = workers, .gpus = NodeGpus{.ids = ids, .is_counted = is_counted}}, {}));
  };
  const Texts all = cpus_for({"0", "1", "2", "3"});
  CHECK(cpus_for({"0", "1"}) == Texts{all[0], all[1]});
  CHECK(cpus_for({"3", "2"}) == Texts{all[3], all[2]});
  CHECK(cpus_for({"0", "1", "2", "3"}, false) == Texts{"0-31"});
}

TEST_CASE("the only GPU of a grant gets all its cores, also the distant ones") {
  const auto binding = bind(machine_with({1}), 1);
  CHECK(cpus_of(binding) == Texts{"0-31"});
  CHECK(binding.ranks[0].numa_node == 1);
}

TEST_CASE("a lopsided grant is evened out, with one note") {
  const auto binding = bind(machine_with({0, 1}, {0, 8, 9, 10, 11, 12}), 2);
  CHECK(cpus_of(binding) == Texts{"0,11-12,16,27-28", "8-10,24-26"});
  CHECK(binding.notes.size() == 1);
  CHECK(bind(machine_with({0}, {8, 9}), 1).ranks[0].numa_node == 1);
}

TEST_CASE("with fewer cores than ranks, nobody is bound") {
  const auto binding = bind(machine_with({0, 0, 1}, {0, 8}), 3);
  CHECK(cpus_of(binding) == Texts{"", "", ""});
  CHECK(binding.notes.size() == 1);
}

TEST_CASE("numa shares the near cores, and none binds nothing") {
  CHECK(cpus_of(bind(machine_with({1, 1, 0, 0}), 2, {CpuBind::kNuma})) == Texts{"8-15,24-31", "8-15,24-31"});
  CHECK(cpus_of(bind(machine_with({0, 1}), 2, {CpuBind::kNone})) == Texts{"", ""});
  Machine without_gpus = machine_with({0});
  without_gpus.gpus = without_gpus.pool = {};
  CHECK(cpus_of(bind(without_gpus, 2)) == Texts{"", ""});
  CHECK(cpus_of(bind(without_gpus, 2, {CpuBind::kNuma})) == Texts{"0-7,16-23", "8-15,24-31"});
}

TEST_CASE("ranks take the nearest NIC, and take turns on equally near ones") {
  Machine machine = machine_with({0, 0, 1});
  machine.nics = {{"far", {.ancestors = {0, 2, 9}}}, {"a", {.ancestors = {0, 1}}}, {"b", {.ancestors = {0, 1}}}};
  Texts nics;
  for (const auto& rank : bind(machine, 3).ranks) nics.push_back(rank.nic);
  CHECK(nics == Texts{"a", "b", "far"});
}

TEST_CASE("whatever the grant, shares are equal, disjoint, granted, and no smaller than an even split") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<int> sockets(1 + random() % 8);
    for (int& socket : sockets) socket = static_cast<int>(random() % 2);
    std::vector<int> granted;
    for (int core = 0; core < 16; ++core) {
      if (random() % 3 != 0) granted.push_back(core);
    }
    if (granted.size() < sockets.size()) continue;
    const auto binding = bind(machine_with(sockets, granted), static_cast<int>(sockets.size()));
    std::set<int> used;
    for (const auto& rank : binding.ranks) {
      CHECK(rank.cpus.size() == granted.size() / sockets.size() * 2);
      for (const int cpu : rank.cpus)
        CHECK((used.insert(cpu).second && std::count(granted.begin(), granted.end(), cpu % 16) == 1));
    }
  }
}

}  // namespace dlrun
