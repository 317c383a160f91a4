#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "plan/host.hpp"
#include "sources/host_collector.hpp"

namespace dlrun {

struct QualifiedHosts {
  std::vector<std::string> names;
  std::optional<std::string_view> qualifier;  // What follows the colon.
};

// Reads "HOSTS[:QUALIFIER]", where HOSTS is a name, a range or an IPv6 address. An address needs brackets to take a
// qualifier: "fd00::1:4" is an address, and "[fd00::1]:4" has one.
Result<QualifiedHosts> parse_qualified_hosts(std::string_view text);

// Adds the hosts of "[USER@]HOSTS[:N|*N]", the form that hostfiles and -H share. They start as copies of `settings`.
Result<> add_host_entry(std::string_view entry, Host settings, HostCollector& collector);

}  // namespace dlrun
