#include "sync/copies.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"

namespace dlrun::snapshot {
namespace {

constexpr std::size_t kSideNameSize = 8;
constexpr std::size_t kStoresKept = 20;

std::vector<Copy> side_copies(const Store& store) {
  constexpr std::string_view kEnding = ".index";
  std::vector<Copy> copies;
  for (const auto& name : list_directory(store.path(""))) {
    if (name.ends_with(kEnding) && name.size() == kSideNameSize + kEnding.size())
      copies.emplace_back(store, name.substr(0, kSideNameSize));
  }
  return copies;
}

// As if both jobs had run in one folder: of two files with one name, the later keeps it. That is left undecided while
// a job runs in the main copy. Returns whether it has moved any.
Result<bool> move_written(const Copy& side, const Copy& main, SetAside& aside) {
  const bool is_in_use = main.is_in_use();
  std::vector<std::string> merged;
  Result<bool> has_moved = false;
  const auto walked = walk(side.path(), [&](const Stamped& file) {
    const std::string& path = file.entry.path;
    if (!has_moved || name_of(path) == kPythonCache) return false;
    const std::string place = under(main.path(), path);
    if (file.entry.is_folder() && check_directory(place, F_OK) == 0) {
      merged.push_back(path);
      return true;
    }
    if (const Stamp other = stamp_of(place); other != Stamp()) {
      if (is_in_use) return false;
      const bool is_later = file.stamp.modified > other.modified;
      if (auto taken = aside.take(is_later ? main.path() : side.path(), path); !taken) has_moved = taken.error();
      if (!has_moved || !is_later) return false;
    }
    has_moved = true;
    if (std::rename(under(side.path(), path).c_str(), place.c_str()) != 0)
      has_moved = file_error("move a written file to", place, errno);
    return false;
  });
  if (!walked) return walked.error();
  for (auto folder = merged.rbegin(); folder != merged.rend(); ++folder) remove_folder(under(side.path(), *folder));
  return has_moved;
}

// Empties the side copies whose jobs have ended. Returns those that had written files.
Result<std::vector<std::string>> gather(const Store& store, SetAside& aside) {
  const Copy main(store, Copy::kMain);
  std::vector<std::string> gathered;
  for (const Copy& side : side_copies(store)) {
    if (side.is_in_use()) continue;
    if (auto cleared = side.clear(); !cleared) return cleared.error();
    if (const int failure = make_directories(main.path())) return file_error("make", main.path(), failure);
    const auto has_moved = move_written(side, main, aside);
    if (!has_moved) return has_moved.error();
    if (*has_moved) gathered.push_back(side.path());
    side.remove_if_empty();
  }
  return gathered;
}

Result<> link_written(const Copy& main, Entries& entries) {
  const auto written = main.survey();
  if (!written) return written.error();
  for (const auto& [found, former] : *written) {
    const auto own = entries.find(found.path);
    const auto folder = entries.find(parent_of(found.path));
    const bool has_place =
        found.path.find('/') == std::string::npos || (folder != entries.end() && folder->second.is_folder());
    const bool is_free = own == entries.end() || (former && former->is_same_as(own->second) &&
                                                  own->second.kind == Kind::kFile && !is_code(*former));
    if (has_place && is_free) entries[found.path] = {found.path, Kind::kLink, {}, under(main.path(), found.path)};
  }
  return Done{};
}

std::string list(std::vector<std::string> paths) {
  for (auto& path : paths) path = printable(path);
  return join_briefly(paths);
}

Result<> bring_up_to_date(const Store& store, const Blob& manifest, const std::string& host, SetAside& aside,
                          Claim& claim) {
  const Copy main(store, Copy::kMain);
  const auto gathered = gather(store, aside);
  if (!gathered) return gathered.error();
  for (const auto& side : *gathered)
    claim.remarks.push_back(format("what a job had written in {} is now in {}", quote(side), quote(main.path())));
  if (claim.copy.path() == main.path() && main.is_untouched(manifest)) return Done{};
  auto entries = store.read_entries(manifest);
  if (!entries) return entries.error();
  if (claim.copy.path() != main.path()) {
    if (auto linked = link_written(main, *entries); !linked) return linked;
    claim.remarks.push_back(format(
        "another job runs other code in {}, so this one runs in {}, with links to the files written there so far",
        quote(main.path()), quote(claim.copy.path())));
  }
  const auto kept = claim.copy.update(*entries, manifest, aside);
  if (!kept) return kept.error();
  if (!kept->empty()) {
    claim.warnings.push_back(
        format("the job uses these files as they were changed in {} on {}; remove one there to get yours again: {}",
               quote(claim.copy.path()), host, list(*kept)));
  }
  return Done{};
}

void expire(const Store& store) {
  {
    const auto lock = lock_file(store.path("lock"), LOCK_EX | LOCK_NB);
    if (!lock || !*lock || store.prune()) return;
    const Copy main(store, Copy::kMain);
    SetAside aside(store);
    if (!gather(store, aside) || !main.clear()) return;
    main.remove_if_empty();
    remove_tree(store.path(""));
  }
  rmdir(store.path("").c_str());  // NFS has kept the lock's file while it was open.
}

}  // namespace

// Nodes that share a home all get the copy that the first of them has chosen, since it stays in use.
Result<Claim> claim_copy(const Store& store, const Blob& manifest, const std::string& host) {
  const auto lock = store.lock();
  if (!lock) return lock.error();
  const Copy main(store, Copy::kMain);
  const Copy side(store, manifest.digest.substr(0, kSideNameSize));
  Claim claim{side.is_in_use() || (main.is_in_use() && main.snapshot() != manifest.digest) ? side : main};
  const bool is_up_to_date = claim.copy.is_in_use();
  if (is_up_to_date) claim.copy.refresh();
  SetAside aside(store);
  const auto updated = is_up_to_date ? Done{} : bring_up_to_date(store, manifest, host, aside, claim);
  const std::string set_aside =
      aside.paths().empty()
          ? ""
          : format("these files on {} were not from the snapshot and in its way, and are now in {}: {}", host,
                   quote(aside.folder()), list(aside.paths()));
  if (!updated)
    return Error{updated.error().message + (set_aside.empty() ? "" : "\n" + set_aside), updated.error().hint};
  if (!set_aside.empty()) claim.warnings.push_back(set_aside);
  auto use = claim.copy.use();
  if (!use) return use.error();
  claim.use = std::move(*use);
  return claim;
}

void remove_old_copies(const std::string& copies) {
  std::vector<std::pair<std::int64_t, std::string>> by_use;
  for (const auto& name : list_directory(copies)) {
    if (!name.ends_with(kStoreSuffix)) continue;
    const std::string copy = under(copies, name.substr(0, name.size() - kStoreSuffix.size()));
    if (const Stamp lock = stamp_of(Store(copy).path("lock")); lock != Stamp())
      by_use.emplace_back(lock.modified, copy);
  }
  std::sort(by_use.rbegin(), by_use.rend());
  for (std::size_t index = 0; index < by_use.size(); ++index) {
    if (index >= kStoresKept || by_use[index].first + kTimeKept < nanoseconds_now())
      expire(Store(by_use[index].second));
  }
}

}  // namespace dlrun::snapshot
