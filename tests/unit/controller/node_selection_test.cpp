#include "controller/node_selection.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

// The workers of each node, or none if they cannot be placed.
std::vector<int> sizes_on(const std::vector<int>& agents, const std::vector<int>& slots, const Shape& shape) {
  JobSettings settings{.shape = shape, .nodes = static_cast<int>(slots.size())};
  for (const int count : slots) settings.hosts.push_back({.name = "node", .slots = count});
  std::map<int, Ready> participants;
  for (const int agent : agents) participants[agent] = {};
  const auto plan = place_ranks(settings, participants);
  if (!plan) return {};
  CHECK(plan->nodes.back().agent == agents.back());
  return world_of(*plan).workers;
}

TEST_CASE("a job that has shrunk keeps the size of its nodes") {
  CHECK(sizes_on({0, 2}, {4, 4, 4}, {.nodes = 3, .workers = 6}) == std::vector{2, 2});
  CHECK(sizes_on({1, 2}, {4, 1, 1}, {.workers = 6}) == std::vector{1, 1});
}

TEST_CASE("it can do without a rank that is only to be shown, but not without its writer") {
  CHECK(sizes_on({0}, {2, 2}, {.named_ranks = {{"--show-ranks", 3}}}) == std::vector{2});
  CHECK(sizes_on({0}, {4, 4}, {.nodes = 2, .workers = 4, .named_ranks = {{"--writer", 3}}}).empty());
}

}  // namespace
}  // namespace dlrun
