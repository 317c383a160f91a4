#include "hosts/filter.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_entry.hpp"
#include "hosts/host_list.hpp"
#include "hosts/text_file.hpp"

namespace dlrun {
namespace {

constexpr const char* kSyntaxHint = "write hosts as a,b or n[1-4], and devices as a:0,1@b:4-7";

// Hosts and the devices listed after them. No devices means the whole host.
struct Term {
  std::vector<std::string> names;
  std::set<int> devices;
};

// What all the values of one flag say about one host.
struct Choice {
  bool whole = false;
  std::set<int> devices;
};

using Choices = std::map<std::size_t, Choice>;  // By position in the HostSet.

// Ranges of hosts times ranges of devices could otherwise fill the memory.
class Tally {
 public:
  Result<> add(std::size_t mentions) {
    mentions_ += mentions;
    if (mentions_ <= kMostMentions) return Done{};
    return Error{format("it names more than {} hosts and devices in all", kMostMentions),
                 "check the bounds of its ranges"};
  }

 private:
  static constexpr std::size_t kMostMentions = std::size_t{2} * kMaxRanks;
  std::size_t mentions_ = 0;
};

Result<> add_devices(std::string_view text, std::set<int>& devices, Tally& tally) {
  const auto bounds = split(text, '-');
  const auto low = parse_in_range(bounds.front(), 0, kMaxWorkersPerNode - 1);
  const auto high = parse_in_range(bounds.back(), low.value_or(0), kMaxWorkersPerNode - 1);
  if (bounds.size() > 2 || !low || !high) {
    return Error{format("{} is not a device number or a range of them", quote(text)), kSyntaxHint};
  }
  for (int device = *low; device <= *high; ++device) devices.insert(device);
  return tally.add(*high - *low + 1);
}

// A comma parts both hosts and devices. In "a:0,1,b" the 1 is a device, since no host is named by digits alone.
Result<std::vector<Term>> parse_terms(std::string_view text, Tally& tally) {
  std::vector<Term> terms;
  for (const auto item : split_host_list(text)) {
    std::optional<std::string_view> devices = item;
    const bool numeric = item.find_first_not_of("0123456789-") == std::string_view::npos;
    if (!numeric || terms.empty() || terms.back().devices.empty()) {
      auto hosts = parse_qualified_hosts(item);
      if (!hosts) return hosts.error();
      if (const auto counted = tally.add(hosts->names.size()); !counted) return counted.error();
      terms.push_back({.names = std::move(hosts->names)});
      devices = hosts->qualifier;
    }
    if (!devices) continue;
    if (const auto added = add_devices(*devices, terms.back().devices, tally); !added) return added.error();
  }
  return terms;
}

// Resolves the values of a flag against the hosts on offer.
class Chooser {
 public:
  explicit Chooser(const std::vector<Host>& hosts) {
    for (const auto& host : hosts) {
      positions_.emplace(to_lower(host.name), names_.size());
      names_.push_back(host.name);
    }
  }

  Result<Choices> choose(std::string_view flag, const std::vector<std::string>& values) const {
    Choices choices;
    Tally tally;
    for (const auto& value : values) {
      for (const auto part : split(value, '@')) {
        const auto added = add_part(part, choices, tally);
        if (!added) return located(format("{} {}", flag, quote(value)), added.error());
      }
    }
    return choices;
  }

 private:
  Result<> add_part(std::string_view part, Choices& choices, Tally& tally) const {
    const auto terms = parse_terms(part, tally);
    if (!terms) return terms.error();
    for (const auto& term : *terms) {
      if (auto counted = tally.add(term.names.size() * term.devices.size()); !counted) return counted;
      for (const auto& name : term.names) {
        const auto position = positions_.find(to_lower(name));
        if (position == positions_.end()) return unknown(name);
        Choice& choice = choices[position->second];
        choice.whole = choice.whole || term.devices.empty();
        choice.devices.insert(term.devices.begin(), term.devices.end());
      }
    }
    return Done{};
  }

  Error unknown(std::string_view name) const {
    if (positions_.contains("")) {
      return {"Slurm has yet to allocate the nodes",
              "tell Slurm instead: --slurm-arg=--nodelist=HOSTS or --slurm-arg=--exclude=HOSTS"};
    }
    return {format("{} is not one of the job's hosts", quote(name)), format("they are {}", join_briefly(names_))};
  }

  std::vector<std::string> names_;
  std::map<std::string, std::size_t> positions_;
};

// How many devices the host has, if its source says. Host::tasks does not: the node may turn out to have GPUs.
std::optional<int> known_devices(const Host& host) { return host.gpu_count > 0 ? host.gpu_count : host.slots; }

Error no_such_device(std::string_view flag, const Host& host, int device, int count) {
  return {format("{}: {} has no device {}: {} gives it {}", flag, host.name, device, host.origin, count),
          "devices are numbered from 0, and the number after ':' is a device, not a count"};
}

// Devices past a hostfile's slots may be included, as in DeepSpeed: "slots=4" with "a:4,5,6,7" picks the upper four.
Result<> include_devices(const Choice& choice, Host& host) {
  if (choice.whole) return Done{};
  host.included_devices.assign(choice.devices.begin(), choice.devices.end());
  const int granted = host.gpu_count.value_or(0);
  const int highest = host.included_devices.back();
  if (granted > 0 && highest >= granted) return no_such_device("--include", host, highest, granted);
  return Done{};
}

// Says whether anything of the host is left.
Result<bool> exclude_devices(const Choice& choice, Host& host) {
  if (choice.whole) return false;
  host.excluded_devices.assign(choice.devices.begin(), choice.devices.end());
  const auto& included = host.included_devices;
  const auto& excluded = host.excluded_devices;
  const auto count = known_devices(host);
  for (const int device : excluded) {
    if (count && device >= *count && !std::binary_search(included.begin(), included.end(), device)) {
      return no_such_device("--exclude", host, device, *count);
    }
  }
  if (!included.empty()) return !std::includes(excluded.begin(), excluded.end(), included.begin(), included.end());
  return !count || static_cast<int>(excluded.size()) < *count;
}

}  // namespace

Result<HostSet> filter_hosts(HostSet hosts, const std::vector<std::string>& includes,
                             const std::vector<std::string>& excludes) {
  if (includes.empty() && excludes.empty()) return hosts;
  const Chooser chooser(hosts.hosts);
  const auto included = chooser.choose("--include", includes);
  if (!included) return included.error();
  // An empty --exclude is how a script says that no node is bad today; an empty --include is more likely a mistake.
  if (!includes.empty() && included->empty()) return Error{"--include names no host", kSyntaxHint};
  const auto excluded = chooser.choose("--exclude", excludes);
  if (!excluded) return excluded.error();

  std::vector<Host> kept;
  for (std::size_t position = 0; position < hosts.hosts.size(); ++position) {
    Host& host = hosts.hosts[position];
    if (!includes.empty()) {
      if (!included->contains(position)) continue;
      if (const auto done = include_devices(included->at(position), host); !done) return done.error();
    }
    const auto remains = excluded->contains(position) ? exclude_devices(excluded->at(position), host) : true;
    if (!remains) return remains.error();
    if (*remains) kept.push_back(std::move(host));
  }
  if (kept.empty()) return Error{"--exclude leaves no host to run on", "exclude fewer hosts or devices"};
  hosts.hosts = std::move(kept);
  return hosts;
}

}  // namespace dlrun
