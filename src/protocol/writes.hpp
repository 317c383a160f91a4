// What agents tell of their ranks' files, under --audit-writes and --writer-only. Paths are free of symbolic links.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dlrun {

enum class FileChange : std::uint8_t {
  kWrite,
  kMakeDirectory,
  kRemove,
  kRenameAway,
  kRenameOnto,
  kMissRemove,
  kMissRename,
};

// Names a file system alike on all the nodes that have it.
using Volume = std::uint64_t;
inline constexpr Volume kNetworkVolume = 0;

struct Touch {
  std::string path;
  Volume volume = kNetworkVolume;
  int rank = 0;
  FileChange change = FileChange::kWrite;
  bool diverted = false;
  std::string old_path;  // For kRenameOnto.
};

struct GuardedNode {
  bool audits = false;
  std::vector<std::string> patterns;  // As typed.
  std::string directory;
  std::string output_directory;
  std::string private_root;  // Holds the ranks' private folders of this attempt.
  std::vector<Volume> volumes;
};

struct PrivateFile {
  std::string path;  // Where the rank meant it to be.
  int rank = 0;
  std::int64_t bytes = 0;
  bool stands_alone = false;  // Nothing from this attempt is at that path, and it is no cache.
};

// What the node's private folders hold in the end.
struct FolderSurvey {
  std::vector<PrivateFile> listed;  // If there are many, those that stand alone come first.
  std::vector<int> ranks;
  std::int64_t files = 0;
  std::int64_t bytes = 0;
  bool is_complete = true;  // Every file is counted, and every one that stands alone is listed.
};

struct Writes {
  std::optional<GuardedNode> node;  // In the first.
  std::vector<Touch> touches;       // Repeats are left out.
  std::int64_t dropped = 0;
  std::vector<Touch> last_misses;  // Of ranks that have exited, and changed no file after it.
  std::vector<std::string> matched_patterns;
  std::optional<FolderSurvey> survey;  // In the last.
};

// The answer to Writes. Until it comes, the agent sends more only when a rank exits.
struct WritesTaken {};

// A file that a failed rank needed, and the other ranks that had taken it away.
struct MissingFile {
  std::string path;
  std::vector<int> renamed_by;
  std::vector<int> removed_by;
  std::string new_path;  // Empty unless it was renamed, and always to this.
  std::string summary;
  std::string hint;
};

}  // namespace dlrun
