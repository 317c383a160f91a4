#include "output/publication.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "checkpoints/records.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

// While a directory is replaced in two steps, a folder in staging holds the old one and a note of its name.
constexpr std::string_view kAsideSuffix = ".replaced";
constexpr std::string_view kAsideEntry = "old";
constexpr std::string_view kAsideNote = "name";

bool contains(const std::string& outer, const std::string& inner) {
  return inner == outer || inner.starts_with(resolve_path(outer, ""));
}

// Whether changing `target` would touch dlrun's files. Its folders may themselves be links to places in `root`.
bool is_reserved(const std::string& root, const std::string& target) {
  const auto own = real_path(resolve_path(root, kOwnFolder));
  if (own && (contains(*own, target) || contains(target, *own))) return true;
  const auto checkpoints = real_path(resolve_path(root, kCheckpointFolder));
  if (!checkpoints) return false;
  if (contains(target, *checkpoints)) return true;
  return contains(*checkpoints, target) && is_checkpoint_name(split(target.substr(checkpoints->size() + 1), '/')[0]);
}

// Where `name` really is, once the links before its last part are followed.
Result<std::string> locate(const std::string& root, const std::string& name) {
  const auto normal = normalise_name(root, name);
  if (!normal) return normal;
  const auto real_root = real_path(root);
  if (!real_root) return file_error("open the output directory", root, errno);

  std::string existing = resolve_path(*real_root, *normal);
  std::string rest;
  std::optional<std::string> real;
  while (!real) {
    rest = rest.empty() ? name_of(existing) : resolve_path(name_of(existing), rest);
    existing = parent_of(existing);
    real = existing == *real_root ? real_root : real_path(existing);
    if (real || !is_present(existing)) continue;
    real = real_path(existing);  // Someone may just have made it.
    if (const int failure = errno; !real && is_present(existing)) return file_error("follow", existing, failure);
  }
  const std::string target = resolve_path(*real, rest);
  if (!normalise_name(*real_root, target) || is_reserved(*real_root, target)) {
    return Error{format("the name {} leads to {}, which is {}", quote(name), quote(target),
                        contains(*real_root, target) ? "kept by dlrun" : "outside the output directory"),
                 "choose a name that no symbolic link leads astray"};
  }
  return target;
}

int move(const std::string& from, const std::string& to) { return rename(from.c_str(), to.c_str()) == 0 ? 0 : errno; }

bool is_folder(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

// For file systems that cannot exchange two names, such as NFS. clear_staging undoes it if it is cut short.
int replace_in_two_steps(const std::string& name, const std::string& staged, const std::string& target) {
  const std::string aside = parent_of(staged) + std::string(kAsideSuffix);
  const std::string note = resolve_path(aside, kAsideNote);
  const std::string old = resolve_path(aside, kAsideEntry);
  int failure = mkdir(aside.c_str(), 0777) == 0 ? 0 : errno;
  if (failure == 0) failure = write_file(note, O_CREAT | O_EXCL, name, Durable::kYes);
  if (failure == 0) failure = sync_folder(aside);
  if (failure == 0) failure = sync_folder(parent_of(aside));
  if (failure == 0) failure = move(target, old);
  if (failure == 0) {
    failure = move(staged, target);
    if (failure != 0 && move(old, target) != 0 && !is_present(target)) return failure;
    if (const int unsynced = sync_folder(parent_of(target))) return failure != 0 ? failure : unsynced;
  }
  // The note goes first, so that a half-removed directory is never put back.
  if (remove_file(note) == 0 && sync_folder(aside) == 0) remove_tree(aside);
  return failure;
}

// False if the old directory could not be put back, and so must stay where it is.
bool restore(const std::string& root, const std::string& aside) {
  const std::string old = resolve_path(aside, kAsideEntry);
  const std::string note = resolve_path(aside, kAsideNote);
  std::string name;
  const int failure = read_file(note, PATH_MAX, name);
  if (failure == ENOENT || !is_present(old)) return true;
  const auto target = locate(root, name);
  if (failure != 0 || !target) return false;
  if (!is_present(*target) && move(old, *target) != 0) return !is_present(parent_of(*target));
  return sync_folder(parent_of(*target)) == 0 && remove_file(note) == 0;
}

int put_folder(const std::string& name, const std::string& staged, const std::string& target, mode_t mode) {
  // A folder can only move to another parent while it is writable.
  const bool read_only = (mode & S_IWUSR) == 0;
  if (read_only) chmod(staged.c_str(), (mode & 07777) | S_IWUSR);
  int failure = move(staged, target);
  if (failure == ENOTEMPTY || failure == EEXIST || failure == ENOTDIR) {
    failure = renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0 ? 0 : errno;
    if (is_unsupported(failure)) failure = replace_in_two_steps(name, staged, target);
  }
  if (read_only && failure == 0) chmod(target.c_str(), mode & 07777);
  return failure;
}

Error explain_refusal(const std::string& target, int failure) {
  Error error = file_error("publish", target, failure);
  if (failure == EXDEV || is_unsupported(failure)) {
    error.message += "; the file system cannot rename a file to there";
    error.hint = "publish needs rename, within one file system; save it in a checkpoint, which needs none";
  }
  if (failure == EPERM) error.hint += ", and that the file system allows rename, which publish needs";
  if (failure == EISDIR) error.hint = "a file does not replace a directory: remove that first";
  return error;
}

// Some libraries write more files beside the one they are asked for, which is useless without them.
Result<> refuse_sidecars(const std::string& name, const std::string& staged) {
  std::vector<std::string> others;
  if (const int failure = list_folder(parent_of(staged), others)) return file_error("list", parent_of(staged), failure);
  std::erase_if(others, [&](const std::string& other) { return other == name_of(staged) || is_placeholder(other); });
  if (others.empty()) return Done{};
  std::ranges::sort(others);
  for (auto& other : others) other = quote(other);
  return Error{format("cannot publish {}: {} would be lost from beside it", quote(name), join_briefly(others)),
               "publish a directory, and write all of the files into that"};
}

Result<> install(const std::string& root, const std::string& name, const std::string& staged) {
  struct stat status {};
  if (lstat(staged.c_str(), &status) != 0) {
    if (errno != ENOENT) return file_error("look at", staged, errno);
    return Error{format("cannot publish {}: nothing was written to {}", quote(name), quote(staged)),
                 "write to exactly that path; some libraries add a suffix to a name that lacks theirs"};
  }
  if (auto alone = refuse_sidecars(name, staged); !alone) return alone;
  if (S_ISDIR(status.st_mode)) {
    if (const auto synced = sync_tree(staged); !synced) return synced.error();
  } else if (S_ISREG(status.st_mode)) {
    std::int64_t size = 0;
    if (const int failure = sync_file(staged, size)) return file_error("flush", staged, failure);
  } else if (!S_ISLNK(status.st_mode)) {
    return Error{format("cannot publish {}: it is not a file, a directory or a link", quote(name))};
  }

  const auto target = locate(root, name);
  if (!target) return target.error();
  if (auto made = make_folders(parent_of(*target)); !made) return made;
  int failure = S_ISDIR(status.st_mode) ? put_folder(name, staged, *target, status.st_mode) : move(staged, *target);
  // NFS reports a rename that it had to send twice as having failed.
  struct stat placed {};
  if (failure == ENOENT && lstat(target->c_str(), &placed) == 0 && placed.st_ino == status.st_ino) failure = 0;
  if (failure != 0) return explain_refusal(resolve_path(root, name), failure);
  failure = sync_folder(parent_of(*target));
  if (failure != 0) return file_error("flush the folder", parent_of(*target), failure);
  return Done{};
}

}  // namespace

Result<std::string> stage_publication(const std::string& root, const std::string& name) {
  if (auto made = make_folders(root); !made) return made.error();
  const auto target = locate(root, name);
  if (!target) return target;
  const std::string staging = own_path(root, kStagingFolder);
  if (auto made = make_folders(staging); !made) return made.error();
  const std::string folder = resolve_path(staging, random_name());
  if (mkdir(folder.c_str(), 0777) != 0) return file_error("make the folder", folder, errno);
  return resolve_path(folder, name_of(*target));
}

Result<> install_publication(const std::string& root, const std::string& name, const std::string& staged) {
  auto installed = install(root, name, staged);
  discard_publication(staged);
  return installed;
}

void discard_publication(const std::string& staged) {
  const std::string folder = parent_of(staged);
  if (parent_of(folder).ends_with(own_path("/", kStagingFolder))) remove_tree(folder);
}

void clear_staging(const std::string& root) {
  const std::string staging = own_path(root, kStagingFolder);
  if (!is_folder(staging)) return;
  for (const auto& name : list_directory(staging)) {
    const std::string path = resolve_path(staging, name);
    if (!name.ends_with(kAsideSuffix) || restore(root, path)) remove_tree(path);
  }
}

Result<> remove_published(const std::string& root, const std::string& name) {
  if (check_directory(root, F_OK) == ENOENT) return Done{};
  const auto target = locate(root, name);
  if (!target) return target.error();
  refresh_folder(parent_of(*target));

  // Where it can, a directory leaves in one step, so that a kill leaves no part of it under its name.
  std::string doomed = *target;
  if (const std::string staging = own_path(root, kStagingFolder); is_folder(*target) && make_folders(staging)) {
    const std::string hidden = resolve_path(staging, random_name());
    if (move(*target, hidden) == 0) doomed = hidden;
  }
  int failure = doomed == *target ? 0 : sync_folder(parent_of(*target));
  if (failure == 0 || is_gone(failure)) failure = remove_tree(doomed);
  if (doomed != *target && is_held_by_open_files(doomed, failure)) return Done{};  // The next job clears it away.
  if (failure == 0 && doomed == *target) failure = sync_folder(parent_of(*target));
  if (failure != 0 && !is_gone(failure) && failure != ENOTDIR) {
    return file_error("remove", resolve_path(root, name), failure);
  }
  return Done{};
}

}  // namespace dlrun
