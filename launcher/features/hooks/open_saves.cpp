#include "features/hooks/open_saves.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

void remove_link_to_stage(const std::string& stage, const std::string& target) {
  if (real_path(target).value_or("") != real_path(stage) || target == stage) return;
  unlink(target.c_str());
  unlink(format("{}/.dlrun-link-{}", parent_of(target), target.substr(target.rfind('/') + 1)).c_str());
}

// -1 if there is no such file.
std::int64_t size_of(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

}  // namespace

std::set<std::string> OpenSaves::tidy_up(bool has_failed) const {
  std::map<std::string, std::string> torn = stages;
  for (const auto& [mark, target] : marks) {
    const std::string stage = mark.substr(0, mark.rfind(".provisional-"));
    struct stat status {};
    const bool is_marked = stat(target.c_str(), &status) == 0 && access(mark.c_str(), F_OK) == 0 &&
                           mark == format("{}.provisional-{}", stage, status.st_ino);
    // A script that has ended well may have left the save on purpose.
    if (has_failed && is_marked && std::rename(target.c_str(), stage.c_str()) != 0) continue;
    unlink(mark.c_str());
    torn[stage] = target;
  }
  std::set<std::string> warnings;
  for (const auto& [stage, target] : torn) {
    rmdir(target.c_str());  // A script that has made the folder ahead would take it for a checkpoint.
    remove_link_to_stage(stage, target);
    rmdir(stage.c_str());
    rmdir(parent_of(stage).c_str());
    if (access(parent_of(stage).c_str(), F_OK) != 0) continue;
    warnings.insert(format("the save of '{}' was cut short; what had been written is in '{}'", printable(target),
                           printable(parent_of(stage))));
  }
  if (!has_failed) return warnings;
  std::set<std::string> maybe_empty = opened;
  for (const auto& [path, size] : appended) {
    maybe_empty.insert(path);
    if (size_of(path) > size && truncate(path.c_str(), size) == 0)
      warnings.insert(format("a save at the end of '{}' was cut short, and has been taken back", printable(path)));
  }
  for (const auto& path : maybe_empty) {
    if (size_of(path) == 0) unlink(path.c_str());
  }
  return warnings;
}

}  // namespace dlrun
