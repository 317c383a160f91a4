#pragma once

// What is known of an output directory, as plain values. docs/output-format.md describes the files.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

inline constexpr std::string_view kOwnFolder = ".dlrun";
inline constexpr std::string_view kCheckpointFolder = "checkpoints";
inline constexpr std::string_view kManifestName = "dlrun-manifest.json";
inline constexpr int kManifestVersion = 1;

inline constexpr std::int64_t kAnySize = -1;

struct FileEntry {
  std::string path;  // Relative. Bytes, not text.
  std::int64_t size = kAnySize;
  std::string hash;  // BLAKE2b-256 in hex; empty without --checksum.
};

using Files = std::vector<FileEntry>;

struct Metric {
  std::string name;
  double value = 0;
};

// With --output-per-node, a checkpoint lies in several directories, each with a manifest of its own files.
struct Part {
  int node_rank = 0;  // The first node that shares this directory.
  int count = 1;
};

// Of a checkpoint's files.
struct Totals {
  std::int64_t bytes = 0;
  std::int64_t files_with_data = 0;
  std::int64_t empty_files = 0;

  void operator+=(const Totals& more) {
    if (__builtin_add_overflow(bytes, more.bytes, &bytes)) bytes = INT64_MAX;
    files_with_data += more.files_with_data;
    empty_files += more.empty_files;
  }
};

// The last checkpoint before the saves became smaller.
struct Fallback {
  std::string name;  // Empty if there is none.
  std::int64_t bytes = 0;
};

// How a save compared with those before it. soundness.hpp has the rules.
struct Assessment {
  std::string run;   // Shared by the checkpoints that continue one another. Empty for a directory's first run.
  std::string flaw;  // Why its files are suspect; empty if they are not.
  int repeats = 0;   // How many saves in a row have had that flaw, if it is one that a script may mean.
  Fallback fallback;
};

// A manifest without its files.
struct Summary {
  std::int64_t step = 0;
  std::int64_t sequence = 0;  // The order in which saves began, over all runs in the directory. It decides "newest".
  std::int64_t time = 0;      // Of the commit, in seconds since the epoch. For people only.
  std::string job;
  int attempt = 0;
  int world_size = 1;
  Part part;
  std::vector<Metric> metrics;
  Assessment assessment;
  Totals totals;         // Not stored, but counted when the manifest is read.
  bool adopted = false;  // Not stored either. It may be another output directory's; see output/ownership.hpp.
};

struct Committed {
  std::string name;
  Summary summary;
};

struct SuspectCheckpoint {
  std::string path;
  std::string reason;
};

struct Manifest {
  Summary summary;
  Files files;
};

// One folder under checkpoints/ that has a checkpoint's name, or a mark whose folder is gone.
struct Found {
  std::string name;
  std::optional<Summary> summary;  // Absent without a readable manifest.
  bool marked = false;             // dlrun was writing or removing it. Without a summary it is then just debris.
  bool too_new = false;            // A later release wrote it.
  std::string problem;             // Why there is no summary.
};

// The job that holds a directory.
struct Owner {
  std::string job;
  std::string host;
  int agent = 0;
};

// Lets a requeued Slurm job find a directory whose name holds its first start time.
struct SlurmRun {
  std::string job;  // Cluster and job id.
  int restart_count = 0;
  std::string command;     // A digest of the program and its arguments.
  std::string state_file;  // For output/location.hpp, and not stored. Empty if the user has no home.
};

// The result of a `once` that outlives its run is kept as a memo.
struct MemoKey {
  std::string name;
  std::string key;
  std::string host;  // Empty when it ran once for the whole job.
};

struct Payload {
  std::string format;  // "json" or "bytes".
  std::string data;
};

}  // namespace dlrun
