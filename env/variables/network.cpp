#include "variables/network.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr const char* kNcclFamily = "NCCL_SOCKET_FAMILY";

using Addresses = std::vector<Interface>;

bool has_name(const Addresses& addresses, std::string_view name) {
  return std::ranges::find(addresses, name, &Interface::name) != addresses.end();
}

// NCCL's syntax: a leading ^ inverts the list, and its names are prefixes unless it begins with =. What follows a colon
// is a port, so an alias such as eth0:1 cannot be named.
bool nccl_admits(std::string_view list, std::string_view name) {
  const bool inverts = list.starts_with('^');
  list.remove_prefix(inverts ? 1 : 0);
  const bool is_exact = list.starts_with('=');
  list.remove_prefix(is_exact ? 1 : 0);
  return inverts != std::ranges::any_of(split(list, ','), [&](std::string_view item) {
           item = item.substr(0, item.find(':'));
           return !item.empty() && (is_exact ? name == item : name.starts_with(item));
         });
}

Addresses nccl_selection(std::string_view list, std::string_view family, const Addresses& addresses) {
  Addresses selected;
  for (const Interface& it : addresses) {
    const bool is_other_family = family == (it.is_ipv6() ? "AF_INET" : "AF_INET6");
    if (!is_other_family && it.address != "::1" && nccl_admits(list, it.name) && !has_name(selected, it.name))
      selected.push_back(it);
  }
  return selected;
}

// In NCCL's order of preference. Recent releases also pass over virbr*; what suits the older ones suits them too.
constexpr std::string_view kNcclPreferences[] = {"ib", "^docker,lo", "docker", "lo"};

std::string names_of(const Addresses& addresses) {
  std::vector<std::string> names;
  for (const Interface& it : addresses) names.push_back(it.name);
  return join(names, ",");
}

bool all_work(const Addresses& addresses, const Reachability& reachability) {
  return !addresses.empty() &&
         std::ranges::all_of(addresses, [&](const Interface& it) { return reachability.reaches(it.address); });
}

std::optional<std::string> nccl_list_that_works(std::string_view family, const Reachability& reachability,
                                                const Addresses& addresses) {
  for (const std::string_view preference : kNcclPreferences) {
    Addresses wanted = nccl_selection(preference, family, addresses);
    std::erase_if(wanted, [&](const Interface& it) { return !reachability.reaches(it.address); });
    const auto is_alias = [](const Interface& it) { return it.name.find(':') != std::string::npos; };
    Addresses plain = wanted;
    std::erase_if(plain, is_alias);
    if (!plain.empty()) return "=" + names_of(plain);
    // An alias is what remains when everything else is ruled out.
    Addresses others = nccl_selection("^", family, addresses);
    std::erase_if(others, is_alias);
    const std::string list = "^=" + names_of(others);
    if (!wanted.empty() && all_work(nccl_selection(list, family, addresses), reachability)) return list;
  }
  return std::nullopt;
}

}  // namespace

Addresses addresses_named(std::string_view names, const Addresses& addresses) {
  Addresses named;
  for (const std::string_view name : split(names, ',')) {
    const auto first = std::ranges::find(addresses, name, &Interface::name);
    if (first == addresses.end()) return {};
    named.push_back(*first);
  }
  return named;
}

Addresses nccl_choice(const Environment& settings, const Addresses& addresses) {
  const std::string family = lookup(settings, kNcclFamily).value_or("");
  if (const auto list = lookup(settings, kNcclInterfaces)) return nccl_selection(*list, family, addresses);
  for (const std::string_view preference : kNcclPreferences) {
    if (auto selected = nccl_selection(preference, family, addresses); !selected.empty()) return selected;
  }
  return {};
}

std::optional<std::string> nameable_interface(const std::string& preferred, const Reachability& reachability,
                                              const Addresses& addresses) {
  if (reachability.reached.empty()) return std::nullopt;
  // Gloo refuses a peer of the other family.
  const bool is_ipv6 = Interface{.address = reachability.reached.front()}.is_ipv6();
  const auto works = [&](const std::string& name) {
    const Addresses named = addresses_named(name, addresses);
    return all_work(named, reachability) && named.front().is_ipv6() == is_ipv6;
  };
  if (works(preferred)) return preferred;
  const auto other = std::ranges::find_if(addresses, works, &Interface::name);
  return other == addresses.end() ? std::nullopt : std::optional(other->name);
}

std::optional<Environment> nccl_defaults(const Environment& settings, const Reachability& reachability,
                                         const Addresses& addresses) {
  const bool is_directed = settings.contains(kNcclInterfaces) || lookup(settings, "NCCL_COMM_ID");
  if (is_directed || all_work(nccl_choice(settings, addresses), reachability)) return Environment();
  const auto family = lookup(settings, kNcclFamily);
  if (const auto list = nccl_list_that_works(family.value_or(""), reachability, addresses))
    return Environment{{kNcclInterfaces, *list}};
  if (const auto list = family ? std::nullopt : nccl_list_that_works("AF_INET6", reachability, addresses))
    return Environment{{kNcclInterfaces, *list}, {kNcclFamily, "AF_INET6"}};
  return std::nullopt;
}

void add_nccl_file(std::string_view text, Environment& settings) {
  for (const std::string_view line : split(text, '\n')) {
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) settings.emplace(line.substr(0, equals), trim(line.substr(equals + 1)));
  }
}

}  // namespace dlrun
