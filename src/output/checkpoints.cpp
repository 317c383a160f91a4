#include "output/checkpoints.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "output/flushing.hpp"
#include "output/formats.hpp"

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

}  // namespace dlrun
