// Host lists, hostfiles, filters, and what the schedulers say.

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/filter.hpp"
#include "hosts/host_entry.hpp"
#include "hosts/host_list.hpp"
#include "hosts/hostfile.hpp"
#include "hosts/schedulers.hpp"
#include "protocol/packed_world.hpp"
#include "slurm/allocation.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

// Apart from check_host_name: nothing that ssh could take for an option, or a shell for syntax.
bool is_inert(std::string_view name) {
  constexpr std::string_view kInert = "abcdefghijklmnopqrstuvwxyz0123456789_.-:%";
  return !name.starts_with('-') && to_lower(name).find_first_not_of(kInert) == std::string::npos;
}

void expect_usable(const HostSet& set, int most_tasks = kMaxWorkersPerNode) {
  DLRUN_EXPECT(!set.hosts.empty() && set.hosts.size() <= kMaxHosts);
  std::set<std::string> names;
  for (const Host& host : set.hosts) {
    DLRUN_EXPECT(!host.name.empty() && host.name.size() <= kMaxHostNameLength && names.insert(host.name).second);
    DLRUN_EXPECT(is_inert(host.name) && is_inert(host.user));
    const int slots = host.slots.value_or(1);
    DLRUN_EXPECT(slots >= 1 && slots <= host.max_slots.value_or(slots) && slots <= kMaxWorkersPerNode);
    DLRUN_EXPECT(host.tasks.value_or(1) >= 1 && host.tasks.value_or(1) <= most_tasks);
  }
}

std::string as_hostfile(const HostSet& set) {
  std::string text;
  for (const Host& host : set.hosts) {
    text += host.name;
    if (host.slots) text += format(" slots={}", *host.slots);
    if (host.max_slots) text += format(" max_slots={}", *host.max_slots);
    if (host.port) text += format(" port={}", *host.port);
    text += host.user.empty() ? "\n" : format(" user={}\n", host.user);
  }
  return text;
}

bool survives_as_hostfile(const Result<HostSet>& set) {
  if (!set) return refused(set.error());
  expect_usable(*set);
  const std::string text = as_hostfile(*set);
  if (text.size() > kMaxInputFileBytes) return true;
  const auto again = read_hostfile(as_file(text));
  DLRUN_EXPECT(again ? as_hostfile(*again) == text : again.error().message.ends_with("a heading, not a host"));
  return true;
}

bool run_hostfile(std::string_view input) { return survives_as_hostfile(read_hostfile(as_file(input))); }

bool run_host_option(std::string_view input) {
  return survives_as_hostfile(parse_host_option(split_strings(input, '\n')));
}

bool run_host_list(std::string_view input) {
  const auto names = expand_host_list(input);
  if (!names) return refused(names.error());
  DLRUN_EXPECT(names->size() <= kMaxHosts);
  for (const auto& name : *names) DLRUN_EXPECT(!name.empty() && name.size() <= kMaxHostNameLength);
  DLRUN_EXPECT(unpack_world(pack_world({.hosts = *names, .workers = std::vector(names->size(), 1)})).hosts == *names);
  if (!std::all_of(names->begin(), names->end(), [](const auto& name) { return !!check_host_name(name); })) return true;
  const auto again = expand_host_list(compress_host_list(*names));
  DLRUN_EXPECT(again && *again == *names);
  return true;
}

// The first line is --include, unless it is empty, and each other one an --exclude.
bool run_filter(std::string_view input) {
  const HostSet offered{.hosts = {{.name = "a", .slots = 4},
                                  {.name = "B", .gpu_count = 2},
                                  {.name = "n1"},
                                  {.name = "n2", .slots = 1},
                                  {.name = "fd00::1", .tasks = 8}}};
  const Strings lines = split_strings(input, '\n');
  const Strings includes(lines[0].empty() ? 0 : 1, lines[0]);
  const auto kept = filter_hosts(offered, includes, {lines.begin() + 1, lines.end()});
  if (!kept) return refused(kept.error());
  expect_usable(*kept);
  auto next = offered.hosts.begin();
  for (const Host& host : kept->hosts) {
    next = std::find_if(next, offered.hosts.end(), [&](const Host& one) { return one.name == host.name; });
    DLRUN_EXPECT(next != offered.hosts.end());
    for (const auto& devices : {host.included_devices, host.excluded_devices}) {
      DLRUN_EXPECT(std::adjacent_find(devices.begin(), devices.end(), std::greater_equal()) == devices.end());
      DLRUN_EXPECT(devices.empty() ||
                   (devices[0] >= 0 && devices.back() < host.gpu_count.value_or(kMaxWorkersPerNode)));
    }
  }
  if (!includes.empty()) DLRUN_EXPECT(!filter_hosts(offered, includes, includes));
  return true;
}

// Each scheduler's way of listing hosts gets the same text.
bool run_schedulers(std::string_view input) {
  const std::string path = as_file(input);
  const std::string text(input);
  bool accepted = false;
  for (const auto& found : {pbs_hosts({{"PBS_NODEFILE", path}}), sge_hosts({{"PE_HOSTFILE", path}}),
                            lsf_hosts({{"LSB_DJOB_HOSTFILE", path}}), lsf_hosts({{"LSB_HOSTS", text}}),
                            lsf_hosts({{"LSB_MCPU_HOSTS", text}, {"CSM_ALLOCATION_ID", "1"}})}) {
    if (!found) refused(found.error());
    if (!found || !*found) continue;
    expect_usable(**found);
    for (const Host& host : (*found)->hosts) DLRUN_EXPECT(host.tasks && !host.slots);
    accepted = true;
  }
  return accepted;
}

// Lines of NAME=VALUE, each name without its SLURM_.
bool run_slurm_variables(std::string_view input) {
  Environment environment{{"SLURM_JOB_ID", "7"}};
  for (const auto line : split(input, '\n')) {
    const auto equals = line.find('=');
    environment[format("SLURM_{}", line.substr(0, equals))] = line.substr(equals + 1);
  }
  if (const auto task = own_step_task(environment)) DLRUN_EXPECT(task->index >= 0 && task->index < task->count);
  const auto step = slurm_hosts(environment, SlurmScope::kStep);
  if (!step) return refused(step.error());
  if (!*step) return false;
  expect_usable(**step, kMaxRanks);
  const auto job = slurm_hosts(environment, SlurmScope::kAllocation);
  DLRUN_EXPECT(job && *job);
  expect_usable(**job, kMaxRanks);
  std::set<std::string> allocated;
  for (const Host& host : (*job)->hosts) allocated.insert(host.name);
  for (const Host& host : (*step)->hosts) DLRUN_EXPECT(allocated.contains(host.name));
  return true;
}

}  // namespace

Targets host_targets() {
  return {
      {"host_list", run_host_list, {"n[01-03,7],login", "r[1-2]n[8-11].example.org a b", "n9,n10,n010,n011,7"}},
      {"host_option", run_host_option, {"a:4,b:4\nalice@n[01-16]:8", "[fd00::9]:8,fe80::1%eth0,c*2,C"}},
      {"hostfile",
       run_hostfile,
       {"gpu-01 slots=8 max-slots=8 # first\ngpu-02:8\r\ngpu-03*8 // third\n/* a\nb */ gpu-[04-07,10] cpu = 4\n",
        "\xef\xbb\xbf"
        "alice@10.0.0.9 port=2222\n[fd00::9]:8\na, b\u00a0user=bob\nc\nC\n\"d\",,slots=2,\n",
        std::string("\xff\xfen\0001\0:\0002\0\n\0#\0\x3d\xd8\x00\xde", 18)}},
      {"filter", run_filter, {"a:0,1@b", "n[1-2],a:4-7\nn1", "\na:0-2,b:1\n[fd00::1]:0", "A,B,fd00::1\n"}},
      {"schedulers", run_schedulers, {"a\na\nb # c\n", "a 4 all.q@a UNDEFINED\nb 2 all.q@b <NULL>\n", "l 1 a 42 b 42"}},
      {"slurm_variables",
       run_slurm_variables,
       {"JOB_NODELIST=n[1-4]\nTASKS_PER_NODE=2(x3),1\nGPUS_ON_NODE=4\nGPUS_PER_NODE=a100:4\nJOB_END_TIME=99",
        "JOB_NODELIST=n[1-4]\nSTEP_ID=0\nSTEP_NODELIST=n[2-3]\nSTEP_TASKS_PER_NODE=1(x2)\nNNODES=2\nTASK_PID=9\n"
        "STEP_NUM_TASKS=2\nPROCID=1",
        "HET_SIZE=2\nJOB_ID_HET_GROUP_0=7\nJOB_ID_HET_GROUP_1=8\nJOB_NODELIST_HET_GROUP_0=a[1-2]\n"
        "JOB_NODELIST_HET_GROUP_1=a2,b\nTASKS_PER_NODE_HET_GROUP_1=1,4"}},
  };
}

}  // namespace dlrun::fuzz
