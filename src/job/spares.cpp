#include "job/spares.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

Result<Selection> select_with_spares(HostSet offered, const Shape& shape, const Recovery& recovery) {
  const int available = static_cast<int>(offered.hosts.size()) - recovery.spares;
  const auto wanted = shape.implied_nodes();
  const int fewest = recovery.min_nodes.value_or(wanted.value_or(1));
  if (available < fewest && (recovery.spares > 0 || recovery.min_nodes)) {
    return Error{format("the job needs {}{}, but is offered {} (source: {})", count_of(fewest, "node"),
                        recovery.spares > 0 ? " and " + count_of(recovery.spares, "spare") : "", offered.hosts.size(),
                        offered.source),
                 "ask for fewer, or provide more hosts"};
  }
  if (recovery.min_nodes && wanted > available) return Selection{std::move(offered), *wanted};

  HostSet working = offered;
  working.hosts.resize(available);
  const auto selected = select_hosts(std::move(working), shape);
  if (!selected) return selected.error();
  const int nodes = static_cast<int>(selected->hosts.size());
  offered.hosts.resize(nodes + recovery.spares);
  return Selection{std::move(offered), nodes};
}

}  // namespace dlrun
