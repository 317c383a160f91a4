#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dlrun {

// PMI-1's messages: single lines of "name=value" words, the first of which is "cmd".

// Well above what the sizes in the answer to get_maxes allow.
inline constexpr std::size_t kMaxPmiLine = 4096;

class PmiLine {
 public:
  // Without the newline. Absent unless the first word has a value.
  static std::optional<PmiLine> parse(std::string_view text);

  const std::string& command() const { return words_.front().second; }

  // Empty when the line has no such word.
  std::string_view operator[](std::string_view name) const;

 private:
  std::vector<std::pair<std::string, std::string>> words_;
};

// Removes one whole line from the front of `buffer`.
std::optional<std::string> take_line(std::string& buffer);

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
