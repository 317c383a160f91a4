#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/pmi/line.hpp"

namespace dlrun {

// MPICH's notation for consecutive ranks on nodes with these numbers of workers.
std::string process_mapping(const std::vector<int>& workers);

// The shared memory that MPICH 5 names after the key space, and removes only in MPI_Finalize.
std::vector<std::string> mpich_segments(std::string_view space_name, int node_rank);

// One node's copy of PMI-1's keys and values, and the requests that need nothing else.
class KeySpace {
 public:
  KeySpace(std::string name, const std::vector<int>& workers);

  // A whole line. Absent if it does not know the request.
  std::optional<std::string> answer(const PmiLine& request);

  // What was put here since the last call. The news of several nodes may be joined, and goes to learn().
  std::string take_news();
  void learn(std::string_view news);

 private:
  std::string put(std::string_view key, std::string_view value);
  std::string get(std::string_view key) const;

  std::string name_;
  int world_size_;
  std::map<std::string, std::string, std::less<>> values_;
  std::string news_;
};

}  // namespace dlrun
