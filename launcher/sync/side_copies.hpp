// While a job runs in the main copy, one with other code gets a side copy, which has links to the main one's written
// files. What it writes beside them is moved to the main copy after its end. All of this needs the store's lock.
#pragma once

#include <string>
#include <vector>

#include "sync/copy.hpp"

namespace dlrun::snapshot {

// For the user.
struct Notes {
  std::vector<std::string> remarks;
  std::vector<std::string> warnings;

  // `reason` ends with the files as its subject.
  void tell_of(const SetAside& aside, const std::string& reason);
};

// Those in which a job runs, or has run since the last gather().
std::vector<Copy> list_side_copies(const Store& store);

// Merges the side copies whose jobs have ended into the main one. One that has a file by the same name, as with two
// runs in lightning_logs/version_0, stays as it is: a requeued job may need either.
Result<> gather(const Store& store, const std::string& host, Notes& notes);

// Call it after gather(). A side copy that has stayed is for the same code again.
Result<Copy> choose_copy(const Store& store, const Blob& manifest);

// Makes way for the side copy, and adds its links to `entries`.
Result<> link_written(const Copy& main, const Copy& side, Entries& entries);

}  // namespace dlrun::snapshot
