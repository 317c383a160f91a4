#include "sources/host_collector.hpp"

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "sources/host_name.hpp"

namespace dlrun {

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
