#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "base/environment.hpp"
#include "base/limits.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"
#include "checkpoints/retention.hpp"
#include "plan/binding.hpp"
#include "plan/rank_set.hpp"

namespace dlrun {

// What the workers inherit from the user's shell besides its variables.
struct UserContext {
  std::optional<int> umask;
  std::vector<ResourceLimit> limits;
  std::string python_folder;  // Where PATH leads to Python; empty if that is the system's.
  bool via_srun = false;      // Slurm has brought all this to the agents, and applied the site's rules to it.
  bool exports_all = true;    // Otherwise a node gets no variables of the user's but those in JobSpec::forwarded.
};

struct Timeouts {
  Milliseconds grace = 30 * kSecond;
  Milliseconds start = 120 * kSecond;
  Milliseconds node = 30 * kSecond;
  Milliseconds hang = 0;                      // 0 for no limit.
  Milliseconds stall_warning = 60 * kSecond;  // 0 for no warning.
  Milliseconds rejoin = 0;  // How long a lost agent waits to be called back; 0 if the job cannot restart.
  // What the first start may take beyond `start`, for pulling an image, --sync and --setup.
  Milliseconds provision = 0;
};

enum class Runner : std::uint8_t {
  kByName,          // Python for NAME.py.
  kPythonIfNeeded,  // Also for a file or folder that cannot be executed.
  kPython,
  kDirect,
};

// When the modules that the program has imported before are imported ahead.
enum class AutoPreload : std::uint8_t { kAtRestarts, kAlways, kNever };

// --wrap.
struct Wrapper {
  std::optional<RankSet> ranks;  // Absent for all.
  std::vector<std::string> words;
};

struct Program {
  std::string name;
  bool is_module = false;
  std::vector<std::string> arguments;
  bool expand = false;
  Runner runner = Runner::kByName;
  std::string python;             // The interpreter without PYTHON_EXEC; empty to search PATH.
  std::string local_rank_flag;    // Comes before the arguments, with "=N"; empty for none.
  bool fills_local_rank = false;  // torchrun's ${local_rank}.
  std::vector<std::string> preloaded_modules;
  AutoPreload auto_preload = AutoPreload::kAtRestarts;
  std::vector<Wrapper> wrappers;
};

struct StreamOptions {
  std::optional<int> input_rank = 0;
  std::optional<RankSet> shown_ranks;  // Absent for all.
  std::string log_directory;           // Absolute; empty for no log files.
};

struct OutputOptions {
  std::string directory;  // Absolute; empty without --output-dir.
  bool per_node = false;
  bool checksum = false;
  int writer_rank = 0;
  Retention retention;
  std::optional<SlurmRun> slurm_run;
};

// What the workers' libraries are offered.
struct FrameworkOptions {
  bool hooks = true;
  bool hosts_store = true;
  std::optional<int> master_port;  // Absent for a free one.
  bool horovod_gloo = false;
  bool tf_config = false;
  bool requeues_itself = false;  // --requeue=framework.
};

// The value of --redirects or --tee: 1 for stdout, plus 2 for stderr.
struct StreamChoice {
  int of_all = 0;
  std::vector<int> by_local_rank;
};

struct TorchrunLogs {
  std::string directory;  // Absolute, or /dev/null; empty without --log-dir.
  StreamChoice redirects;
  StreamChoice tee;
  std::optional<RankSet> shown_local_ranks;  // Absent for all.
  std::vector<std::string> out_filters;
  std::vector<std::string> err_filters;
  std::string prefix_template;  // Empty for torchrun's default.
};

// What torchrun's flags say about the workers.
struct TorchrunOptions {
  std::optional<std::string> run_id;
  std::string role = "default";
  std::string signals_to_handle = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  TorchrunLogs logs;
};

struct Recovery {
  int max_restarts = 0;
  int spares = 0;
  std::optional<int> min_nodes;
  bool requeue = false;
};

struct GuardOptions {
  bool audits = false;
  std::vector<std::string> writer_only;  // As typed, but for a leading ~.

  bool any() const { return audits || !writer_only.empty(); }
};

// How a run gets on with the user's other runs on a node.
enum class Sharing : std::uint8_t {
  kOverlaps,  // It neither avoids them nor is avoided.
  kShares,    // It takes GPUs that they do not hold, and where too few are free, shares some.
  kWaits,     // The same, but it waits for those of its own Slurm job.
};

struct GpuOptions {
  // What the user's mask has left of Slurm's grant, as positions in each node's. Absent for all.
  std::optional<std::vector<int>> positions;
  Sharing sharing = Sharing::kOverlaps;
  std::string group;  // Only runs of one group take notice of each other.
  std::string grant;  // The Slurm job that the GPUs belong to.
};

enum class ContainerRuntime : std::uint8_t { kApptainer, kPyxis };

struct Mount {
  std::string source;  // Both are absolute.
  std::string target;
  bool is_read_only = false;
};

struct ContainerOptions {
  std::string image;  // An absolute path, or a name in a registry; empty without a container.
  std::vector<Mount> mounts;
  ContainerRuntime runtime = ContainerRuntime::kApptainer;
};

// A file's content, as a store of snapshots names it.
struct Blob {
  std::string digest;
  std::int64_t size = 0;
};

struct SyncOptions {
  std::string directory;       // Absolute, on the launching host; empty without --sync.
  std::string real_directory;  // The same without links.
  std::string copy;            // Where that host would have its copy. The job's own directories are given under it.
  std::string within;          // The place of `directory` in a copy; empty unless the job starts outside it.
  std::vector<std::string> left_out;   // Some of what the snapshot lacks, by its place in a copy.
  std::vector<std::string> links_out;  // Some of its links that lead out of it.
  std::int64_t files = 0;
  std::int64_t bytes = 0;
  Blob manifest;
};

// What a shell hands to its children.
struct ShellState {
  Environment variables;
  std::vector<ResourceLimit> limits;
  int umask = 0;
};

// What to run. It is the same for every node, and sent down the tree once.
struct JobSpec {
  std::string id;
  Program program;
  std::string directory;
  Environment forwarded;  // The user's variables, less those that belong to one host.
  Environment overrides;  // From -x and --env-file.
  StreamOptions streams;
  bool simulated = false;
  OutputOptions output;
  BindOptions binding;
  FrameworkOptions frameworks;
  TorchrunOptions torchrun;
  Recovery recovery;
  GuardOptions guards;
  UserContext user;
  GpuOptions gpus;
  std::vector<std::string> setup;  // The commands of --setup.
  SyncOptions sync;
  ContainerOptions container;
  std::optional<ShellState> after_setup;  // Each node fills this in for itself.
};

}  // namespace dlrun
