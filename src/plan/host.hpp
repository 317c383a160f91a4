#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dlrun {

// What --nproc-per-node counts on each node when it is given a word.
enum class Counted : std::uint8_t { kGpus, kCpus, kGpusElseCpus };

// One node as its source describes it, before anything has run there.
struct Host {
  std::string name;    // Empty while Slurm has yet to allocate the node.
  std::string origin;  // Where it was named, for messages: "hosts.txt:3", "-H", "SLURM_JOB_NODELIST".
  std::string user;    // For ssh; empty for the default.
  std::optional<int> port;

  std::optional<int> slots;      // Written by the user: the default number of workers, and a cap on the GPUs used.
  std::optional<int> max_slots;  // A ceiling that no flag may exceed.
  std::optional<int> tasks;      // A scheduler's CPU-side figure: the default only on a node without GPUs.
  std::optional<int> gpu_count;  // What the scheduler granted, where it says.

  // Positions among the node's GPUs (or its slots, without GPUs), from --include and --exclude. Sorted and unique.
  std::vector<int> included_devices;  // Empty means all.
  std::vector<int> excluded_devices;

  int component = 0;  // Of a heterogeneous Slurm job.

  // What the Slurm job has on the node besides GPUs, as --gres takes it. Absent unless dlrun-slurm-info has answered.
  std::optional<std::string> other_gres;

  // A node that has joined with a command line of its own has one of the first two, which wins over all else.
  std::optional<int> workers;
  std::optional<Counted> counted;
  bool one_gpu_each = false;  // `workers` is that of -g.

  std::optional<int> cpus;  // Those that dlrun may use there, once the node has said.
};

// What every source of hosts gives. No name occurs twice.
struct HostSet {
  std::string source;  // "hostfile", "hosts", "slurm", "pbs", "lsf", "sge", "simulate" or "local".
  std::vector<Host> hosts;
  std::optional<std::int64_t> end_time;  // When the scheduler ends the job, in seconds since the epoch.
};

}  // namespace dlrun
