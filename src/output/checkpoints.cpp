#include "output/checkpoints.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"
#include "output/ownership.hpp"
#include "output/threads.hpp"
#include "output/visibility.hpp"

namespace dlrun {
namespace {

std::string mark_path(const std::string& root, const std::string& name) {
  return resolve_path(own_path(root, kMarkFolder), name);
}

// The name ends up in paths that are removed.
Result<> check_name(const std::string& name) {
  if (!is_checkpoint_name(name)) return Error{format("{} is not a checkpoint's name", quote(name))};
  return Done{};
}

Result<> flush(const std::string& folder) {
  if (const int failure = sync_folder(folder)) return file_error("flush the folder", folder, failure);
  return Done{};
}

Result<> flush_unless_gone(const std::string& folder) {
  auto flushed = flush(folder);
  return !flushed && !is_present(folder) ? Done{} : flushed;
}

Result<> remove_mark(const std::string& root, const std::string& name) {
  const std::string mark = mark_path(root, name);
  if (const int failure = remove_file(mark)) return file_error("remove", mark, failure);
  return Done{};
}

}  // namespace

std::size_t count_listable(const Files& files) {
  constexpr std::size_t kLargestList = std::size_t{48} << 20U;
  constexpr std::size_t kBesidePath = 100;  // A hash, a size and their lengths.
  std::size_t bytes = 0;
  for (std::size_t count = 0; count < files.size(); ++count) {
    bytes += files[count].path.size() + kBesidePath;
    if (bytes > kLargestList) return count;
  }
  return files.size();
}

Result<> create_checkpoint(const std::string& root, const std::string& name) {
  const std::string folder = checkpoint_path(root, name);
  // The mark would turn another's damaged checkpoint into debris.
  if (is_present(folder)) return file_error("make the folder", folder, EEXIST);
  if (auto marked = mark_checkpoint(root, name); !marked) return marked;

  auto made = make_folders(parent_of(folder));
  if (made && mkdir(folder.c_str(), 0777) != 0) made = file_error("make the folder", folder, errno);
  if (made) return flush(parent_of(folder));
  if (!is_present(folder)) remove_file(mark_path(root, name));
  return made;
}

Result<Files> sync_checkpoint(const std::string& root, const std::string& name) {
  auto files = sync_tree(checkpoint_path(root, name));
  if (files) std::erase_if(*files, [](const FileEntry& file) { return file.path == kManifestName; });
  return files;
}

Result<> write_manifest(const std::string& root, const std::string& name, const Manifest& manifest) {
  const std::string folder = checkpoint_path(root, name);
  const std::string path = resolve_path(folder, kManifestName);
  const std::string text = encode_manifest(manifest);
  // A commit that could not be read back must not be acknowledged.
  if (const auto reading = decode_manifest(text); !reading.manifest) {
    return Error{format("cannot commit {}: {}", quote(folder), reading.problem)};
  }

  int failure = write_file(path, O_CREAT | O_EXCL, text, Durable::kYes);
  if (failure == EEXIST) {
    return Error{format("cannot commit {}: it holds a {} already", quote(folder), kManifestName),
                 "dlrun writes that file; leave it out when you copy files from another checkpoint"};
  }
  if (failure == 0) failure = sync_folder(folder);
  if (failure == 0) return Done{};
  remove_file(path);
  sync_folder(folder);
  return file_error("write", path, failure);
}

Result<> mark_checkpoint(const std::string& root, const std::string& name) {
  if (auto valid = check_name(name); !valid) return valid;
  const std::string mark = mark_path(root, name);
  if (auto made = make_folders(parent_of(mark)); !made) return made;
  const int failure = write_file(mark, O_CREAT | O_EXCL, "", Durable::kNo);
  if (failure != 0 && failure != EEXIST) return file_error("make", mark, failure);
  return flush(parent_of(mark));
}

Result<> unmark_checkpoint(const std::string& root, const std::string& name) {
  if (auto valid = check_name(name); !valid) return valid;
  // A killed job may have left a manifest that is readable but not yet on disk. Older checkpoints go on its word.
  const std::string folder = checkpoint_path(root, name);
  const std::string manifest = resolve_path(folder, kManifestName);
  std::int64_t size = 0;
  int failure = sync_file(manifest, size);
  if (failure == 0) failure = sync_folder(folder);
  if (failure != 0 && !is_gone(failure)) return file_error("flush", manifest, failure);
  return remove_mark(root, name);
}

Result<> withdraw_checkpoint(const std::string& root, const std::string& name) {
  if (auto valid = check_name(name); !valid) return valid;
  const std::string folder = checkpoint_path(root, name);
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0) {
    if (is_gone(errno)) return Done{};
    return file_error("look at", folder, errno);
  }
  // Where the user has moved a checkpoint and left a link, only the link is ours.
  const std::string path = S_ISLNK(status.st_mode) ? folder : resolve_path(folder, kManifestName);
  int failure = remove_file(path);
  if (failure == EISDIR) failure = remove_tree(path);
  if (failure != 0) return file_error("remove", path, failure);
  return flush_unless_gone(parent_of(path));
}

Result<> erase_checkpoint(const std::string& root, const std::string& name) {
  const std::string folder = checkpoint_path(root, name);
  // A disk too full even for a mark is the more reason to go on.
  if (is_present(folder) && !is_present(mark_path(root, name))) static_cast<void>(mark_checkpoint(root, name));
  if (auto withdrawn = withdraw_checkpoint(root, name); !withdrawn) return withdrawn;
  if (const int failure = remove_tree(folder)) {
    if (is_held_by_open_files(folder, failure)) return Done{};
    return file_error("remove", folder, failure);
  }
  // Otherwise a power loss could bring the folder back without its mark.
  if (auto flushed = flush_unless_gone(parent_of(folder)); !flushed) return flushed;
  return remove_mark(root, name);
}

namespace {

constexpr std::size_t kHashesAtOnce = 8;
constexpr std::size_t kLargestManifest = std::size_t{1} << 30U;

struct Measured {
  std::string hash;
  std::int64_t size = 0;
  int failure = 0;
};

std::vector<Measured> measure(const std::string& folder, const Files& files) {
  std::vector<Measured> results(files.size());
  run_in_parallel(files.size(), kHashesAtOnce, [&](std::size_t index) {
    Measured& result = results[index];
    result.failure = digest_file(resolve_path(folder, files[index].path), result.hash, result.size);
  });
  return results;
}

std::string describe_failure(std::string_view shown, int failure) {
  if (failure == ENOENT || failure == ENOTDIR) return format("{} is missing", shown);
  if (failure == EISDIR || failure == EINVAL) return format("{} is not a regular file", shown);
  return format("{} cannot be read: {}", shown, error_text(failure));
}

// Empty if the file is as it should be.
std::string describe_size(const std::string& folder, const FileEntry& file) {
  struct stat status {};
  const int failure = stat(resolve_path(folder, file.path).c_str(), &status) == 0 ? 0 : errno;
  if (failure != 0 || !S_ISREG(status.st_mode)) {
    return describe_failure(quote(file.path), failure != 0 ? failure : EINVAL);
  }
  if (status.st_size == file.size) return "";
  return format("{} has {} in place of {}", quote(file.path), count_of(status.st_size, "byte"), file.size);
}

}  // namespace

ManifestReading read_manifest(const std::string& folder, int& failure) {
  std::string text;
  failure = read_file(resolve_path(folder, kManifestName), kLargestManifest, text);
  if (failure != 0) return {.problem = describe_failure(kManifestName, failure)};
  return decode_manifest(text);
}

std::vector<std::string> find_damage(const std::string& folder, const Files& files, Depth depth) {
  std::vector<std::string> damage;
  std::vector<std::string> wrong_paths;
  for (const auto& file : await_visibility(folder, files, 0)) {
    if (auto phrase = describe_size(folder, file); !phrase.empty()) {
      damage.push_back(std::move(phrase));
      wrong_paths.push_back(file.path);
    }
  }
  if (depth == Depth::kSizes) return damage;

  std::sort(wrong_paths.begin(), wrong_paths.end());
  Files hashed = files;
  std::erase_if(hashed, [&](const FileEntry& file) {
    return file.hash.empty() || std::binary_search(wrong_paths.begin(), wrong_paths.end(), file.path);
  });
  const auto results = measure(folder, hashed);
  for (std::size_t index = 0; index < hashed.size(); ++index) {
    if (results[index].failure != 0) {
      damage.push_back(describe_failure(quote(hashed[index].path), results[index].failure));
    } else if (results[index].hash != hashed[index].hash) {
      damage.push_back(format("{} does not match its checksum", quote(hashed[index].path)));
    }
  }
  return damage;
}

std::string summarise_damage(const std::vector<std::string>& damage) {
  if (damage.size() <= 1) return join(damage, "");
  return format("{}; {} damaged too", damage[0], count_of(std::ssize(damage) - 1, "more file"));
}

Result<Files> hash_files(const std::string& root, const std::string& name, Files files) {
  const std::string folder = checkpoint_path(root, name);
  auto results = measure(folder, files);
  for (std::size_t index = 0; index < files.size(); ++index) {
    FileEntry& file = files[index];
    Measured& result = results[index];
    const std::string path = resolve_path(folder, file.path);
    if (result.failure != 0) return file_error("read", path, result.failure);
    if (file.size != kAnySize && result.size != file.size) {
      return Error{format("{} has {} in place of {}", quote(path), count_of(result.size, "byte"), file.size),
                   "close a checkpoint's files before committing it, and do not change them afterwards"};
    }
    file.size = result.size;
    file.hash = std::move(result.hash);
  }
  return files;
}

Result<Manifest> check_checkpoint(const std::string& root, const std::string& name) {
  const std::string folder = checkpoint_path(root, name);
  int failure = 0;
  ManifestReading reading = read_manifest(folder, failure);
  if (is_gone(failure)) {
    refresh_folder(folder);
    reading = read_manifest(folder, failure);
  }
  if (!reading.manifest) return Error{reading.problem};
  const auto damage = find_damage(folder, reading.manifest->files, Depth::kSizes);
  if (!damage.empty()) return Error{summarise_damage(damage)};
  return std::move(*reading.manifest);
}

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
