#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

inline constexpr std::size_t kMaxHostNameLength = 255;

// Names end up on the command lines of ssh and srun, and in ssh's ProxyCommand, which a shell reads. These pass only
// what neither can take for an option or for syntax: letters, digits, '_' and, past the first character, '.' and '-'.
// A host may also be an IPv6 address, without brackets.
Result<> check_host_name(std::string_view name);
Result<> check_user_name(std::string_view name);

// "fd00::1", or with a zone, "fe80::1%eth0".
bool is_ipv6_address(std::string_view text);

struct QualifiedHosts {
  std::vector<std::string> names;
  std::optional<std::string_view> qualifier;  // What follows the colon.
};

// Reads "HOSTS[:QUALIFIER]", where HOSTS is a name, a range or an IPv6 address. An address needs brackets to take a
// qualifier: "fd00::1:4" is an address, and "[fd00::1]:4" has one.
Result<QualifiedHosts> parse_qualified_hosts(std::string_view text);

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

// Adds the hosts of "[USER@]HOSTS[:N|*N]", the form that hostfiles and -H share. They start as copies of `settings`.
Result<> add_host_entry(std::string_view entry, Host settings, HostCollector& collector);

}  // namespace dlrun
