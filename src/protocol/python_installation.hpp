// Whether the nodes of a job run the same Python. Paths are not compared, only what is installed there.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace dlrun {

struct PythonInstallation {
  enum class Origin : std::uint8_t { kSystem, kNode, kUser };  // kNode: the node's start-up files activate it.

  struct Package {
    std::string name;
    std::string version;
  };

  std::string executable;
  std::string version;  // Empty if the program is not Python, or the node was not asked.
  Origin origin = Origin::kSystem;
  std::vector<Package> training_packages;  // Those that ranks must agree on, by name.
  std::uint64_t digest = 0;                // Of all packages' names and versions.
};

// `metadata` are the names of the *.dist-info and *.egg-info files on sys.path, in its order.
void note_packages(const std::vector<std::string>& metadata, PythonInstallation& python);

struct NodePython {
  int agent = 0;
  std::string host;
  PythonInstallation python;
};

struct PythonMismatch {
  int agent = 0;
  std::string host;
  Error error;  // It does not name that host, so that equal ones can be shown together.
  bool is_fatal = true;
};

// The nodes that differ from those with the user's environment, or else from most. Fatal ones come first.
std::vector<PythonMismatch> compare_pythons(const std::vector<NodePython>& nodes);

// One message for all that are as grave as the first.
Error summarise(const std::vector<PythonMismatch>& mismatches);

}  // namespace dlrun
