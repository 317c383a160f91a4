// How the snapshot of --sync travels. A node asks its parent for the parts that it lacks, a few pieces at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// A part of a blob.
struct Extent {
  std::string digest;
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

// The nearest agent above that has the snapshot answers, or else the head.
struct SnapshotWanted {
  std::int64_t request = 0;
  std::vector<Extent> extents;
};

struct SnapshotPiece {
  std::int64_t request = 0;
  std::string bytes;  // Of all the extents, in their order.
  std::optional<Error> error;
};

// What a node's copy holds besides the snapshot, once the workers have gone.
struct CopySurveyed {
  std::string copy;
  std::vector<std::string> written;  // The first few. A folder's name ends with a slash.
  std::int64_t count = 0;
};

// Has the job's working, output and log directories lie in that node's copy. Without --sync it does nothing.
void move_directories(JobSpec& job, const std::string& copy);

}  // namespace dlrun
