#include "agent/scratch.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "os/tree_removal.hpp"
#include "output/visibility.hpp"
#include "wire/secret.hpp"

namespace dlrun {

ScratchSpace::ScratchSpace()
    : path_(static_cast<char*>(mmap(nullptr, PATH_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  must(path_ == MAP_FAILED ? -1 : 0, "map memory");
}

Result<> ScratchSpace::create(const Environment& environment, int first_rank, int workers) {
  std::vector<std::string> bases = {"/tmp", "/var/tmp", "/dev/shm"};
  for (const char* name : {"TMPDIR", "SLURM_TMPDIR"}) {
    const std::string base = lookup(environment, name).value_or("");
    if (base.starts_with('/') && base.size() < PATH_MAX / 2 && is_on_local_file_system(base))
      bases.insert(bases.begin(), base);
  }
  int problem = 0;
  for (const auto& base : bases) {
    // The path is noted before the folder exists, so that no moment's crash can leave it behind.
    const std::string path = format("{}/dlrun-{:016x}", base, random_id());
    path_[path.copy(path_, path.size())] = '\0';
    bool made = mkdir(path_, S_IRWXU) == 0;
    for (int rank = first_rank; made && rank < first_rank + workers; ++rank)
      made = mkdir(folder_of(rank).c_str(), S_IRWXU) == 0;
    if (made) return Done{};
    problem = errno;
    remove();
  }
  return Error{
      format("cannot make a scratch folder in any of {}: {}", printable(join(bases, ", ")), error_text(problem)),
      "set TMPDIR to a local directory that you can write to"};
}

std::string ScratchSpace::folder_of(int rank) const { return format("{}/rank{}", std::string_view(path_), rank); }

void ScratchSpace::remove() {
  if (path_[0] == '\0') return;
  remove_tree(path_);
  remove_tree(format("/dev/shm/{}-shm", name_of(path_)));  // Where MPI keeps its segments.
  path_[0] = '\0';
}

}  // namespace dlrun
