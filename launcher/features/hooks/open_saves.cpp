#include "features/hooks/open_saves.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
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

std::string cut_short(const std::string& target, const std::string& folder) {
  return format("the save of '{}' was cut short; what had been written is in '{}'", printable(target),
                printable(folder));
}

// Undoes the save after a failure, and removes the backup. Gives a warning if what had been written is kept.
std::optional<std::string> end_backup(const std::string& id, const std::string& target, bool has_failed) {
  const std::string parent = parent_of(target);
  const std::string backup = format("{}/.dlrun-save-open-{}", parent, name_of(target));
  remove_tree(format("{}/.dlrun-save-{}", parent, id));  // One that was still being made.
  // The agents of several nodes may be here.
  if (unlink((backup + "/writer").c_str()) != 0) return std::nullopt;
  const std::string written = backup + "/new";
  struct stat own {};
  struct stat named {};
  const bool has_link = stat(written.c_str(), &own) == 0;
  const bool has_name = stat(target.c_str(), &named) == 0 && (!has_link || own.st_ino == named.st_ino);
  const bool undoes = has_name && has_failed;
  const bool is_new = has_name && size_of(backup + "/absent") == 0;
  if (is_new && (has_failed || named.st_size == 0)) unlink(target.c_str());
  if (undoes && std::rename((backup + "/old").c_str(), target.c_str()) != 0 && errno != ENOENT)
    return format("the save of '{}' was cut short; the one before it is '{}/old'", printable(target),
                  printable(backup));
  if (!undoes || stat(written.c_str(), &own) != 0 || own.st_nlink > 1 || own.st_size == 0) {
    remove_tree(backup);
    return std::nullopt;
  }
  for (const std::string& folder : {parent_of(parent), parent}) {
    const std::string aside = format("{}/.dlrun-save-{}", folder, id);
    if (std::rename(backup.c_str(), aside.c_str()) == 0) return cut_short(target, aside);
  }
  return cut_short(target, backup);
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
    warnings.insert(cut_short(target, parent_of(stage)));
  }
  for (const auto& [id, target] : backups) {
    if (const auto warning = end_backup(id, target, has_failed)) warnings.insert(*warning);
  }
  if (!has_failed) return warnings;
  std::set<std::string> maybe_empty;
  for (const auto& [id, path] : opened) maybe_empty.insert(path);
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
