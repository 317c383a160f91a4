// Which copy a job runs from. The main one stays from launch to launch, with all that the workers have written. While
// a job runs there, one with other code gets a side copy, which has links to the main one's written files. What that
// job writes beside them is moved to the main copy by the next launch after its end, and a link takes its place.
#pragma once

#include <string>
#include <vector>

#include "sync/copy.hpp"

namespace dlrun::snapshot {

struct Claim {
  Copy copy;
  Descriptor use;
  std::vector<std::string> remarks;
  std::vector<std::string> warnings;
  std::string store_id;
  std::int64_t had_rank_0 = 0;
};

// For a snapshot that is complete in the store. It may block.
Result<Claim> claim_copy(const Store& store, const Blob& manifest, const std::string& host);

// What is in this folder and not dlrun's, since a job has written to "../NAME".
std::vector<std::string> list_strays(const std::string& copies);

// Removes the stores in this folder that have long been out of use, and dlrun's own files in their copies.
void remove_old_copies(const std::string& copies);

}  // namespace dlrun::snapshot
