#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "plan/host.hpp"

namespace dlrun {

// A host's slot or task count as written: from 1 to kMaxWorkersPerNode.
Result<int> parse_slot_count(std::string_view text);

// Turns mentions of hosts into a HostSet, in the order of first mention. Names are checked, and compared without regard
// to case. The counts of a repeated host add up, and a mention without a count then stands for 1.
class HostCollector {
 public:
  using Count = std::optional<int> Host::*;

  // `count` is the figure that this source gives: &Host::slots or &Host::tasks.
  explicit HostCollector(Count count) : count_(count) {}

  // Errors do not say where `mention` stands; the caller adds that.
  Result<> add(Host mention);

  bool empty() const { return hosts_.empty(); }
  HostSet finish(std::string source) &&;

 private:
  Result<> merge(Host& host, const Host& mention) const;

  Count count_;
  std::vector<Host> hosts_;
  std::map<std::string, std::size_t> positions_;  // By name in lower case.
  std::int64_t mentions_ = 0;
};

}  // namespace dlrun
