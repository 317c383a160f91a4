#include "agent/staged_copy.hpp"

#include <unistd.h>

#include "agent/scratch.hpp"
#include "base/bytes.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

struct StagedCopy {
  std::string folder;
  Descriptor lock;
  std::vector<std::string> broadcast_paths;
};

StagedCopy& staged_copy() {
  static StagedCopy copy;
  return copy;
}

}  // namespace

void adopt_staged_copy() {
  const std::string folder = parent_of(parent_of(own_executable()));
  if (!ScratchSpace::is_scratch_name(name_of(folder))) return;  // The flag alone must not remove an installation.
  staged_copy().folder = folder;
  staged_copy().lock = ScratchSpace::lock(folder);
  ScratchSpace::remove_abandoned(folder);
}

void add_sent_programs_to_path(Environment& environment) {
  const std::string& folder = staged_copy().folder;
  if (!folder.empty() && lookup(environment, "PATH")) environment["PATH"] += ":" + folder + "/bin";
}

void remove_staged_copy() {
  if (!staged_copy().folder.empty()) remove_tree(staged_copy().folder);
}

std::vector<std::string> broadcast_paths(const PublicKey& launcher) {
  const Secret hash = derive_secret("parcel" + as_string(launcher));
  const std::string name = "dlrun-parcel-" + to_hex(std::string(hash.begin(), hash.begin() + 8));
  return {"/tmp/" + name, "/dev/shm/" + name};
}

void expect_broadcast(const PublicKey& launcher) { staged_copy().broadcast_paths = broadcast_paths(launcher); }

void remove_broadcast() {
  for (const auto& path : staged_copy().broadcast_paths) unlink(path.c_str());
}

}  // namespace dlrun
