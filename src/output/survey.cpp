#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/checkpoints.hpp"
#include "output/files.hpp"
#include "output/ownership.hpp"
#include "output/verification.hpp"

namespace dlrun {
namespace {

// Whether the way to a missing `path` ends at a link that leads nowhere.
bool is_behind_broken_link(std::string path) {
  while (!is_present(path) && path != parent_of(path)) path = parent_of(path);
  return check_directory(path, F_OK) == ENOENT;
}

Result<std::vector<std::string>> list_checkpoint_names(const std::string& folder) {
  std::vector<std::string> names;
  int failure = list_folder(folder, names);
  if (is_gone(failure)) {
    refresh_folder(parent_of(folder));
    failure = list_folder(folder, names);
  }
  // A link to a file system that is not mounted must not look like a fresh start.
  if (failure != 0 && (failure != ENOENT || is_present(folder) || is_behind_broken_link(folder))) {
    failure = list_folder(folder, names);  // It may just have been made.
    if (failure != 0) return file_error("list", folder, failure);
  }
  std::erase_if(names, [](const std::string& name) { return !is_checkpoint_name(name); });
  std::sort(names.begin(), names.end());
  return names;
}

// Absent if the name is not a folder's, or has gone.
Result<std::optional<Found>> examine(const std::string& root, const std::string& name, bool marked) {
  const std::string folder = checkpoint_path(root, name);
  int failure = 0;
  ManifestReading reading = read_manifest(folder, failure);
  if (!reading.manifest) {
    // A live job may have begun, committed or removed it since the marks were listed. And debris is erased, which
    // must not happen on a cache's word.
    const std::string mark = resolve_path(own_path(root, kMarkFolder), name);
    refresh_folder(folder);
    marked = marked || is_present(mark);
    reading = read_manifest(folder, failure);
    marked = marked || is_present(mark);
    if (!marked && is_gone(failure) && !is_present(folder)) return std::optional<Found>();
  }
  if (failure == ENOTDIR) return std::optional<Found>();
  if (failure == EMFILE || failure == ENFILE || failure == ENOMEM) {
    return file_error("read", resolve_path(folder, kManifestName), failure);
  }

  Found found{.name = name, .marked = marked, .too_new = reading.too_new, .problem = std::move(reading.problem)};
  if (!reading.manifest) {
    // Debris is erased. A manifest that merely cannot be read now, or by this release, may well be a commit.
    if (reading.too_new || (failure != 0 && failure != ENOENT && failure != EISDIR)) found.marked = false;
  } else if (marked && reading.manifest->summary.step != checkpoint_step(name)) {
    found.problem = format("its {} was copied from another checkpoint", kManifestName);
  } else {
    found.summary = std::move(reading.manifest->summary);
  }
  return std::optional(std::move(found));
}

}  // namespace

Result<std::vector<Found>> survey_checkpoints(const std::string& root) {
  const auto marks = list_checkpoint_names(own_path(root, kMarkFolder));
  if (!marks) return marks.error();
  const auto folders = list_checkpoint_names(resolve_path(root, kCheckpointFolder));
  if (!folders) return folders.error();
  std::vector<std::string> names;
  std::set_union(folders->begin(), folders->end(), marks->begin(), marks->end(), std::back_inserter(names));

  std::vector<Found> survey;
  for (const auto& name : names) {
    auto found = examine(root, name, std::binary_search(marks->begin(), marks->end(), name));
    if (!found) return found.error();
    if (*found) survey.push_back(std::move(**found));
  }
  flag_adopted(root, survey);
  return survey;
}

}  // namespace dlrun
