#include "hosts/host_entry.hpp"

#include <arpa/inet.h>
#include <optional>
#include <string>
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_list.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";

std::optional<std::string> find_flaw(std::string_view name) {
  if (name.empty()) return "it is empty";
  if (name.size() > kMaxHostNameLength) return format("it is longer than {} characters", kMaxHostNameLength);
  if (name[0] == '-' || name[0] == '.') return format("it starts with '{}'", name[0]);
  const auto stray = name.find_first_not_of(kNameCharacters);
  if (stray == std::string_view::npos) return std::nullopt;
  if (static_cast<unsigned char>(name[stray]) < 0x80) return format("it contains {}", quote(name.substr(stray, 1)));
  // Pasted dashes and zero-width characters look innocent when printed, so say where.
  return format("character {} is not ASCII", stray + 1);
}

Result<> check_name(std::string_view name, std::string_view kind) {
  const auto flaw = find_flaw(name);
  if (!flaw) return Done{};
  return Error{
      format("{} is not a {} name: {}", quote(name), kind, *flaw),
      format("a {} name has only letters, digits, '_', '.' and '-'; ~/.ssh/config can map it to any other", kind)};
}

}  // namespace

Result<> check_host_name(std::string_view name) { return is_ipv6_address(name) ? Done{} : check_name(name, "host"); }

Result<> check_user_name(std::string_view name) { return check_name(name, "user"); }

bool is_ipv6_address(std::string_view text) {
  const auto percent = text.find('%');
  if (percent != std::string_view::npos && find_flaw(text.substr(percent + 1))) return false;
  const std::string address(text.substr(0, percent));
  in6_addr parsed{};
  return address.find('\0') == std::string::npos && inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
}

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

Result<int> parse_slot_count(std::string_view text) {
  if (const auto count = parse_in_range(text, 1, kMaxWorkersPerNode)) return *count;
  return Error{format("the count {} is not a whole number from 1 to {}", quote(text), kMaxWorkersPerNode),
               parse_natural(text) == 0 ? "to leave a host out, remove it or use --exclude"
                                        : "give the number of workers that the host can run"};
}

Result<> HostCollector::add(Host mention) {
  if (auto checked = check_host_name(mention.name); !checked) return checked;
  // A short file of repeated ranges could otherwise keep this busy for minutes.
  if (++mentions_ > kMaxRanks) {
    return Error{format("hosts are listed more than {} times in all", kMaxRanks), "list each host once, with a count"};
  }
  const auto [position, is_new] = positions_.emplace(to_lower(mention.name), hosts_.size());
  if (is_new) {
    hosts_.push_back(std::move(mention));
  } else if (auto merged = merge(hosts_[position->second], mention); !merged) {
    return merged;
  }
  if (hosts_.size() > kMaxHosts) {
    return Error{format("there are more than {} hosts", kMaxHosts), "list only the hosts that the job needs"};
  }
  const Host& host = hosts_[position->second];
  if (host.slots && host.max_slots && *host.slots > *host.max_slots) {
    return Error{format("{} has {} slots, but max_slots={}", host.name, *host.slots, *host.max_slots),
                 "lower slots or raise max_slots; the slots of a repeated host add up"};
  }
  return Done{};
}

Result<> HostCollector::merge(Host& host, const Host& mention) const {
  if (host.user != mention.user || host.port != mention.port) {
    return Error{format("{} is listed with another user or port at {}", host.name, host.origin),
                 "give each mention the same ones; if these are two machines, name them apart in ~/.ssh/config"};
  }
  if (host.max_slots && mention.max_slots && host.max_slots != mention.max_slots) {
    return Error{format("{} is listed with another max_slots at {}", host.name, host.origin), "give max_slots once"};
  }
  if (mention.max_slots) host.max_slots = mention.max_slots;
  const int sum = (host.*count_).value_or(1) + (mention.*count_).value_or(1);
  if (sum > kMaxWorkersPerNode) {
    return Error{format("the counts for {} add up to more than {}", host.name, kMaxWorkersPerNode),
                 format("remove its repeats; it is first listed at {}", host.origin)};
  }
  host.*count_ = sum;
  return Done{};
}

HostSet HostCollector::finish(std::string source) && {
  for (auto& host : hosts_) {
    if (!host.slots) host.slots = host.max_slots;  // As in Open MPI.
  }
  return {.source = std::move(source), .hosts = std::move(hosts_)};
}

}  // namespace dlrun
