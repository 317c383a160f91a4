#pragma once

#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

// The node's folder of DLRUN_SCRATCH folders. Its path lies in memory that the watchdog and the agent share, so
// whichever outlives the other can remove it. Construct it before the fork.
class ScratchSpace {
 public:
  ScratchSpace();

  // Makes it, with a folder for each rank, in the first of SLURM_TMPDIR, TMPDIR, /tmp, /var/tmp and /dev/shm that is
  // local and writable. It blocks, and so does remove().
  Result<> create(const Environment& environment, int first_rank, int workers);
  // Removes the user's folders beside this one whose agent and watchdog were both killed. It blocks too.
  static void remove_abandoned(const std::string& beside);
  // A folder is taken for abandoned if it has such a name and no lock. The lock is empty if another holds it.
  static bool is_scratch_name(const std::string& name);
  static Descriptor lock(const std::string& path);

  std::string path() const { return path_; }
  std::string folder_of(int rank) const;
  void remove();

 private:
  char* path_;
  Descriptor lock_;  // Tells later jobs that the folder is in use.
};

}  // namespace dlrun
