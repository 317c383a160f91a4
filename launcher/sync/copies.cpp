#include "sync/copies.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <tuple>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"

namespace dlrun::snapshot {
namespace {

constexpr std::size_t kStoresKept = 20;

std::vector<Copy> side_copies(const Store& store) {
  constexpr std::string_view kEnding = ".index";
  std::vector<Copy> copies;
  for (const auto& name : list_directory(store.path(""))) {
    if (name.ends_with(kEnding) && name.size() == kNameDigits + kEnding.size())
      copies.emplace_back(store, name.substr(0, kNameDigits));
  }
  return copies;
}

// Whether `one` is the later of two files. Two folders are judged by a file that both have; absent if there is none.
std::optional<bool> is_later(const std::string& one, const std::string& other, bool looks_inside = true) {
  if (!is_present(other)) return std::nullopt;
  if (check_directory(one, F_OK) != 0 || check_directory(other, F_OK) != 0)
    return stamp_of(one).modified > stamp_of(other).modified;
  for (const auto& name : looks_inside ? list_directory(one) : std::vector<std::string>()) {
    if (const auto answer = is_later(under(one, name), under(other, name), false)) return answer;
  }
  return std::nullopt;
}

// Of two files with one name, the later keeps it. A folder in which that happens, such as lightning_logs/version_0,
// goes as a whole, or two runs would be mixed. That is left undecided while a job runs in the main copy. Returns
// whether it has moved any.
Result<bool> move_written(const Copy& side, const Copy& main, SetAside& aside) {
  const bool is_in_use = main.is_in_use();
  const std::set<std::string> own_folders = main.own_folders();
  std::vector<std::string> merged;
  Result<bool> has_moved = false;
  const auto walked = walk(side.path(), [&](const Stamped& file) {
    const std::string& path = file.entry.path;
    if (!has_moved || name_of(path) == kPythonCache) return false;
    const std::string place = under(main.path(), path);
    const std::optional<bool> wins = is_later(under(side.path(), path), place, !own_folders.contains(path));
    if (!wins && is_present(place)) {
      if (file.entry.is_folder()) merged.push_back(path);
      return file.entry.is_folder();
    }
    if (wins) {
      if (is_in_use) return false;
      if (auto taken = aside.take(*wins ? main.path() : side.path(), path); !taken) has_moved = taken.error();
      if (!has_moved || !*wins) return false;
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
    // Checkpoints and a requeued job's history hold paths into it.
    if (*has_moved) std::ignore = symlink(name_of(main.path()).c_str(), side.path().c_str());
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

void tell_of(const SetAside& aside, const std::string& reason, Claim& claim) {
  if (!aside.paths().empty())
    claim.warnings.push_back(format("{} are now in {}: {}", reason, quote(aside.folder()), list_paths(aside.paths())));
}

Result<> bring_up_to_date(const Store& store, const Blob& manifest, const std::string& host, Claim& claim) {
  const Copy main(store, Copy::kMain);
  SetAside earlier(store);
  const auto gathered = gather(store, earlier);
  tell_of(earlier, format("two jobs have written the same names on {}, and the earlier job's files", host), claim);
  if (!gathered) return gathered.error();
  for (const auto& side : *gathered)
    claim.remarks.push_back(format("what a job had written in {} is now in {}", quote(side), quote(main.path())));
  if (claim.copy.is_main() && main.is_untouched(manifest)) return Done{};
  auto entries = store.read_entries(manifest);
  if (!entries) return entries.error();
  if (!claim.copy.is_main()) {
    unlink(claim.copy.path().c_str());  // The link that gather() has left.
    if (auto linked = link_written(main, *entries); !linked) return linked;
    claim.remarks.push_back(format(
        "another job runs other code in {}, so this one runs in {}, with links to the files written there so far",
        quote(main.path()), quote(claim.copy.path())));
  }
  SetAside replaced(store);
  const auto kept = claim.copy.update(*entries, manifest, replaced);
  tell_of(replaced, format("your files take the place of some that were written on {}, which", host), claim);
  if (!kept) return kept.error();
  if (!kept->empty()) {
    claim.warnings.push_back(
        format("the job uses these files as they were changed in {} on {}; remove one there to get yours again: {}",
               quote(claim.copy.path()), host, list_paths(*kept)));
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
    for (const auto& name : list_directory(parent_of(main.path()))) {
      if (name.starts_with(name_of(main.path()) + "."))
        unlink(under(parent_of(main.path()), name).c_str());  // Only links.
    }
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
  const Copy side(store, manifest.digest.substr(0, kNameDigits));
  Claim claim{side.is_in_use() || (main.is_in_use() && main.snapshot() != manifest.digest) ? side : main};
  const bool is_up_to_date = claim.copy.is_in_use();
  if (is_up_to_date) claim.copy.refresh();
  if (const auto updated = is_up_to_date ? Done{} : bring_up_to_date(store, manifest, host, claim); !updated) {
    claim.warnings.insert(claim.warnings.begin(), updated.error().message);
    return Error{join(claim.warnings, "\n"), updated.error().hint};
  }
  auto use = claim.copy.use();
  if (!use) return use.error();
  claim.use = std::move(*use);
  claim.store_id = store.id();
  claim.had_rank_0 = store.time_of_rank_0();
  return claim;
}

std::vector<std::string> list_strays(const std::string& copies) {
  std::vector<std::string> names = list_directory(copies);
  std::erase_if(names, [](const std::string& name) {
    const std::string_view stem = split(name, '.').front();
    const std::string_view digest = split(stem, '-').back();
    return digest != stem && digest.size() == kNameDigits && from_hex(digest);
  });
  return names;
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
