#include "machine/scratch.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "output/visibility.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kPrefix = "dlrun-";
constexpr std::size_t kDigits = 16;
constexpr std::time_t kSecondsToLock = 60;

// MPI keeps its segments in /dev/shm.
void remove_with_segments(const std::string& path) {
  remove_tree(format("/dev/shm/{}-shm", name_of(path)));
  remove_tree(path);
}

}  // namespace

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
    const std::string path = format("{}/{}{:016x}", base, kPrefix, random_id());
    path_[path.copy(path_, path.size())] = '\0';
    bool made = mkdir(path_, S_IRWXU) == 0;
    for (int rank = first_rank; made && rank < first_rank + workers; ++rank)
      made = mkdir(folder_of(rank).c_str(), S_IRWXU) == 0;
    if (made) {
      lock_ = lock(path);
      return Done{};
    }
    problem = errno;
    remove();
  }
  return Error{
      format("cannot make a scratch folder in any of {}: {}", printable(join(bases, ", ")), error_text(problem)),
      "set TMPDIR to a local directory that you can write to"};
}

// On a shared file system, a lock may not be seen from another node.
void ScratchSpace::remove_abandoned(const std::string& beside) {
  const std::string base = parent_of(beside);
  if (!is_on_local_file_system(base)) return;
  for (const auto& name : list_directory(base)) {
    if (!is_scratch_name(name)) continue;
    const std::string path = resolve_path(base, name);
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0 || status.st_uid != geteuid() ||
        status.st_mtime + kSecondsToLock > std::time(nullptr))
      continue;
    if (const Descriptor held = lock(path)) remove_with_segments(path);
  }
}

bool ScratchSpace::is_scratch_name(const std::string& name) {
  return name.starts_with(kPrefix) && name.size() == kPrefix.size() + kDigits &&
         name.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string::npos;
}

Descriptor ScratchSpace::lock(const std::string& path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return folder && flock(folder.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(folder) : Descriptor();
}

std::string ScratchSpace::folder_of(int rank) const { return format("{}/rank{}", std::string_view(path_), rank); }

void ScratchSpace::remove() {
  if (path_[0] == '\0') return;
  remove_with_segments(path_);
  path_[0] = '\0';
}

}  // namespace dlrun
