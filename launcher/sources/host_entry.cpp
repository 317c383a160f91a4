#include "sources/host_entry.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "sources/host_list.hpp"
#include "sources/host_name.hpp"

namespace dlrun {
namespace {

Result<> refuse_open_mpi_prefix(std::string_view entry) {
  if (entry.starts_with('^')) {
    return Error{format("Open MPI's exclusion {} is not supported", quote(entry)), "use --exclude HOST"};
  }
  if (entry.starts_with('+')) {
    return Error{format("Open MPI's relative host {} is not supported", quote(entry)),
                 "name the host, or choose from the scheduler's hosts with -N or --include"};
  }
  return Done{};
}

Result<> set_user(std::string_view user, Host& settings) {
  if (!settings.user.empty()) return Error{"the user is given twice", "keep either USER@HOST or user=USER"};
  settings.user = user;
  return check_user_name(user);
}

Result<> set_slots(std::string_view text, Host& settings) {
  const auto count = parse_slot_count(text);
  if (!count) return count.error();
  if (settings.slots) return Error{"the count is given twice", "keep one of HOST:N, HOST*N and slots=N"};
  settings.slots = *count;
  return Done{};
}

}  // namespace

Result<QualifiedHosts> parse_qualified_hosts(std::string_view text) {
  if (is_ipv6_address(text)) return QualifiedHosts{.names = {std::string(text)}};

  QualifiedHosts hosts;
  auto names = text;
  const auto colon = text.rfind(':');
  if (colon != std::string_view::npos && text.find(']', colon) == std::string_view::npos) {
    names = text.substr(0, colon);
    hosts.qualifier = text.substr(colon + 1);
  }
  if (names.starts_with('[') && names.ends_with(']') && is_ipv6_address(names.substr(1, names.size() - 2))) {
    hosts.names.emplace_back(names.substr(1, names.size() - 2));
    return hosts;
  }
  if (names.empty() || names.find(':') != std::string_view::npos) {
    return Error{format("{} is neither HOST nor HOST:N", quote(text)),
                 "write n1, n1:4 or n[1-8]:4, and an IPv6 address as [fd00::1]:4"};
  }
  auto expanded = expand_host_list(names);
  if (!expanded) return expanded.error();
  hosts.names = std::move(*expanded);
  return hosts;
}

Result<> add_host_entry(std::string_view entry, Host settings, HostCollector& collector) {
  if (auto refused = refuse_open_mpi_prefix(entry); !refused) return refused;
  if (const auto at = entry.find('@'); at != std::string_view::npos) {
    if (auto set = set_user(entry.substr(0, at), settings); !set) return set;
    entry.remove_prefix(at + 1);
  }
  if (const auto star = entry.find('*'); star != std::string_view::npos) {
    if (auto set = set_slots(entry.substr(star + 1), settings); !set) return set;
    entry = entry.substr(0, star);
  }
  const auto hosts = parse_qualified_hosts(entry);
  if (!hosts) return hosts.error();
  if (hosts->qualifier) {
    if (auto set = set_slots(*hosts->qualifier, settings); !set) return set;
  }
  for (const auto& name : hosts->names) {
    // The resolver would take the 4 of "n1,4" for the address 0.0.0.4.
    if (parse_natural(name)) {
      return Error{format("{} is a number, not a host", quote(name)), "write a count as HOST:N"};
    }
    settings.name = name;
    if (auto added = collector.add(settings); !added) return added;
  }
  return Done{};
}

}  // namespace dlrun
