#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

enum class NodeFileFormat : std::uint8_t {
  kLinePerSlot,   // "HOST", repeated.
  kHostAndCount,  // "HOST COUNT", and further columns that do not matter here.
};

// Reads the file that a scheduler's `variable` names. The counts go to Host::tasks.
Result<HostSet> read_node_file(std::string source, std::string_view variable, const std::string& path,
                               NodeFileFormat layout);

// `error`, which is about a scheduler's `variable`, with the hint that suits it: users do not write these lists.
Error scheduler_error(std::string_view variable, Error error);

// The hosts of the LSF job that this process is in. Absent outside one.
Result<std::optional<HostSet>> lsf_hosts(const Environment& environment);

// The hosts of the PBS, Torque or Cobalt job that this process is in. Absent outside one.
Result<std::optional<HostSet>> pbs_hosts(const Environment& environment);

// The hosts of the Grid Engine parallel job that this process is in. Absent outside one.
Result<std::optional<HostSet>> sge_hosts(const Environment& environment);

}  // namespace dlrun
