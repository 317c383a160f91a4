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
  std::string command;  // A digest of the program and its arguments.
};

}  // namespace dlrun
