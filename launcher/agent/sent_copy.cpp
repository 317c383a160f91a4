#include "agent/sent_copy.hpp"

#include <unistd.h>

#include "agent/scratch.hpp"
#include "base/hex.hpp"
#include "os/paths.hpp"
#include "os/tree_removal.hpp"

namespace dlrun {
namespace {

struct SentCopy {
  std::string folder;
  Descriptor lock;
  std::vector<std::string> broadcast_paths;
};

SentCopy& sent_copy() {
  static SentCopy copy;
  return copy;
}

}  // namespace

void adopt_sent_copy() {
  const std::string folder = parent_of(parent_of(own_executable()));
  if (!ScratchSpace::is_scratch_name(name_of(folder))) return;  // The flag alone must not remove an installation.
  sent_copy().folder = folder;
  sent_copy().lock = ScratchSpace::lock(folder);
  ScratchSpace::remove_abandoned(folder);
}

void add_sent_programs_to_path(Environment& environment) {
  const std::string& folder = sent_copy().folder;
  if (!folder.empty() && lookup(environment, "PATH")) environment["PATH"] += ":" + folder + "/bin";
}

void remove_sent_copy() {
  if (!sent_copy().folder.empty()) remove_tree(sent_copy().folder);
}

std::vector<std::string> broadcast_paths(const PublicKey& launcher) {
  const Secret hash = derive_secret("parcel" + as_string(launcher));
  const std::string name = "dlrun-parcel-" + to_hex(std::string(hash.begin(), hash.begin() + 8));
  return {"/tmp/" + name, "/dev/shm/" + name};
}

void expect_broadcast(const PublicKey& launcher) { sent_copy().broadcast_paths = broadcast_paths(launcher); }

void remove_broadcast() {
  for (const auto& path : sent_copy().broadcast_paths) unlink(path.c_str());
}

}  // namespace dlrun
