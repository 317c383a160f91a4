#include "output/ownership.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/checkpoints.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

std::string folder_of(const std::string& root) { return resolve_path(root, kCheckpointFolder); }
std::string note_of(const std::string& root) { return resolve_path(folder_of(root), ".dlrun-owner"); }

bool are_same(const std::string& left, const std::string& right) {
  struct stat one {};
  struct stat other {};
  return stat(left.c_str(), &one) == 0 && stat(right.c_str(), &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

bool keeps_checkpoints_elsewhere(const std::string& root) {
  struct stat top {};
  struct stat folder {};
  return stat(root.c_str(), &top) == 0 && lstat(folder_of(root).c_str(), &folder) == 0 &&
         (S_ISLNK(folder.st_mode) || folder.st_dev != top.st_dev);
}

OwnerNote describe_root(const std::string& root) {
  struct stat status {};
  stat(root.c_str(), &status);
  return {real_path(root).value_or(root), status.st_ino};
}

std::optional<OwnerNote> read_note(const std::string& root) {
  constexpr std::size_t kLargestNote = std::size_t{64} << 20U;
  std::string text;
  if (read_file(note_of(root), kLargestNote, text) != 0) refresh_folder(folder_of(root));
  return read_file(note_of(root), kLargestNote, text) == 0 ? decode_owner_note(text) : std::nullopt;
}

Error belongs_to(const std::string& root, const std::string& owner, const std::string& proof) {
  return {format("{} leads to the checkpoints of another output directory, {}", quote(folder_of(root)), quote(owner)),
          format("give this directory a checkpoints folder of its own (cp -rL copies what a link leads to); if the "
                 "other is no longer used, remove {}",
                 quote(proof))};
}

// Calls `visit` with each entry below `top` and its folder. It follows no link, not even `top`.
template <typename Visit>
void walk(const std::string& top, Visit visit) {
  struct stat status {};
  if (lstat(top.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
  std::vector<FolderEntry> entries;
  for (std::vector<std::string> pending = {top}; !pending.empty();) {
    const std::string folder = std::move(pending.back());
    pending.pop_back();
    list_entries(folder, entries);
    for (const auto& entry : entries) {
      visit(folder, entry);
      if (entry.is_folder) pending.push_back(resolve_path(folder, entry.name));
    }
  }
}

// Where a link leads, which may be another link. Empty if that is not known.
std::string next_target(const std::string& folder, const std::string& link) {
  std::array<char, PATH_MAX> buffer{};
  const ssize_t size = readlink(resolve_path(folder, link).c_str(), buffer.data(), buffer.size());
  if (size <= 0) return "";
  const std::string target = resolve_path(folder, std::string_view(buffer.data(), size));
  const auto above = real_path(parent_of(target));
  return above ? resolve_path(*above, name_of(target)) : "";
}

}  // namespace

Result<> check_ownership(const std::string& root) {
  if (!keeps_checkpoints_elsewhere(root)) return Done{};
  const auto target = real_path(folder_of(root));
  if (!target) return Done{};  // The survey says what is wrong with it.
  const std::string above = parent_of(*target);
  const std::string own_folder = resolve_path(above, kOwnFolder);
  if (name_of(*target) == kCheckpointFolder && is_present(own_folder) && !are_same(above, root)) {
    return belongs_to(root, above, own_folder);
  }

  const auto note = read_note(root);
  const OwnerNote self = describe_root(root);
  if (!note || json_string(note->directory) == json_string(self.directory) || are_same(note->directory, root)) {
    return Done{};
  }
  // A directory that was renamed keeps its inode, and a copy does not.
  if (note->inode == self.inode && !are_same(folder_of(note->directory), *target)) return Done{};
  return belongs_to(root, note->directory, note_of(root));
}

void flag_adopted(const std::string& root, std::vector<Found>& found) {
  if (!keeps_checkpoints_elsewhere(root)) return;
  const auto note = read_note(root);
  const auto names = note ? std::set(note->adopted.begin(), note->adopted.end()) : std::set<std::string>();
  for (auto& checkpoint : found) {
    if (checkpoint.summary) checkpoint.summary->adopted = !note || names.contains(checkpoint.name);
  }
}

Result<std::vector<Found>> survey_as_owner(const std::string& root) {
  if (auto owned = check_ownership(root); !owned) return owned.error();
  auto found = survey_checkpoints(root);
  if (!found || !keeps_checkpoints_elsewhere(root)) return found;

  const auto old = read_note(root);
  OwnerNote note = describe_root(root);
  if (old && old->directory == note.directory && old->inode == note.inode) return found;
  if (old) note.adopted = old->adopted;
  for (const auto& checkpoint : *found) {
    if (!old) note.adopted.push_back(checkpoint.name);
  }
  // If it cannot be written, as on a full disk, the next run adopts this one's checkpoints too, and loses nothing.
  if (write_file(note_of(root), O_CREAT | O_TRUNC, encode_owner_note(note), Durable::kYes) == 0) {
    sync_folder(folder_of(root));
  }
  return found;
}

std::vector<Found> find_needed(const std::string& root, const std::vector<std::string>& expired,
                               std::vector<std::string> kept) {
  std::vector<Found> needed;
  std::set<std::string> going(expired.begin(), expired.end());
  const auto spare = [&](const std::string& name, std::string reason) {
    if (going.erase(name) == 0) return;
    needed.push_back({.name = name, .problem = std::move(reason)});
    kept.push_back(name);
  };
  for (const auto& name : expired) {
    walk(checkpoint_path(root, name), [&](const std::string& folder, const FolderEntry& entry) {
      if (entry.name != kOwnFolder || std::ranges::none_of(list_directory(folder_of(folder)), is_checkpoint_name))
        return;
      spare(name, format("another run has saved its own checkpoints in {}", quote(folder)));
    });
  }
  const auto top = real_path(folder_of(root));
  while (top && !kept.empty() && !going.empty()) {
    const std::string linking = checkpoint_path(root, kept.back());
    kept.pop_back();
    walk(linking, [&](const std::string& folder, const FolderEntry& entry) {
      if (!entry.is_link) return;
      const std::string target = next_target(folder, entry.name);
      if (!target.starts_with(*top + '/')) return;
      spare(std::string(split(std::string_view(target).substr(top->size() + 1), '/')[0]),
            "a later checkpoint has a link into it");
    });
  }
  return needed;
}

}  // namespace dlrun
