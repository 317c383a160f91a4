// Gives a job its copy. The main one stays from launch to launch, with all that the workers have written.
#pragma once

#include <string>
#include <vector>

#include "sync/side_copies.hpp"

namespace dlrun::snapshot {

struct Claim {
  Copy copy;
  Descriptor use;
  Notes notes;
  std::string store_id;
  std::int64_t had_rank_0 = 0;
  std::int64_t time = 0;
};

// For a snapshot that is complete in the store. It may block.
Result<Claim> claim_copy(const Store& store, const Blob& manifest, const std::string& host);

// What is in this folder and not dlrun's, since a job has written to "../NAME".
std::vector<std::string> list_strays(const std::string& copies, std::int64_t since);

// Removes the stores in this folder that have long been out of use, and dlrun's own files in their copies.
void remove_old_copies(const std::string& copies);

}  // namespace dlrun::snapshot
