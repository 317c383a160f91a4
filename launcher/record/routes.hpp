// routes.json, by which the machine that has started a job reaches its nodes; docs/detach.md describes it. These
// functions may block.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

inline constexpr std::string_view kRoutesName = "routes.json";

struct Routes {
  struct Node {
    std::string host;
    std::vector<std::string> command;  // It begins with a path, and runs /bin/sh there.
  };

  std::string directory;  // In which the commands run.
  std::vector<Node> nodes;
};

// Both take the record's folder. Returns 0 or an errno value.
int write_routes(const std::string& folder, const Routes& routes);
std::optional<Routes> read_routes(const std::string& folder);

// Replaces a private file of a record in one step. Returns 0 or an errno value.
int replace_record_file(const std::string& folder, std::string_view name, std::string_view content);

}  // namespace dlrun
