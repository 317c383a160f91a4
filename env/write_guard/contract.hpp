// What the agent and the preloaded write guard agree on. The guard needs only libc, so all of this is inline.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dlrun::guard {

inline constexpr const char* kLibraryName = "libdlrun-guard.so";

// Holds fields of the form TAG LENGTH ':' BYTES, as in "r1:3s4:name". Paths are absolute and free of symbolic links.
inline constexpr const char* kVariable = "DLRUN_GUARD";

enum class Field : char {
  kRank = 'r',
  kSocket = 's',            // The abstract name, without its leading zero, of the datagram socket for reports.
  kWorkingDirectory = 'w',  // Patterns without a slash do not apply to this path's own names.
  kPrivateFolder = 'p',     // Only for a rank whose writes are diverted. The guard makes it on first use.
  kPattern = 'g',           // Repeated. See patterns.hpp.
  kExempt = 'x',            // Repeated: a pattern of what is never diverted.
  kFilter = 'f',            // A file of kFilterBytes zeros that all of the node's ranks map.
};

inline constexpr std::size_t kFilterBytes = 1 << 17;

enum class Operation : std::uint8_t {
  kWrite,          // Created, opened for writing, truncated or linked into place.
  kMakeDirectory,  //
  kRemove,         //
  kRenameAway,     // The old name.
  kRenameOnto,     // The new name.
  kMissRemove,     // It was not there to be removed.
  kMissRename,     // It was not there to be renamed.
  kRunStatic,      // The path is a program that the guard cannot enter.
  kEscape,         // A raw system call has renamed a file onto the writer's.
  kLoseSight,      // The path is a temporary file, which a raw system call may rename unseen.
};

// A datagram is this, followed by the path. It is queued before the call that it describes returns.
struct Report {
  std::uint64_t device;  // st_dev of the nearest folder around the path.
  std::uint32_t rank;
  Operation operation;
  bool diverted;  // It went to the private folder, or was left undone.
};

// /a/b is kept as PRIVATE_FOLDER/a/b. TensorBoard would find the event files there, so their names are altered.
inline constexpr const char* kEventMark = "tfevents";
inline constexpr const char* kHiddenEventMark = "tfEvents";

// The modification time, in seconds, of a private copy that the rank has opened but never changed. It counts as absent.
inline constexpr std::int64_t kUntouchedTime = 86'399;

}  // namespace dlrun::guard
