#include "sync/copies.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "sync/origins.hpp"

namespace dlrun::snapshot {
namespace {

constexpr std::size_t kStoresKept = 20;

// By its name, or by most of its files.
bool seems_same_project(const Store& other, const Store& own, const Entries& entries) {
  const auto stem = [](const Store& it) { return it.copy().substr(0, it.copy().size() - kNameDigits); };
  if (stem(other) == stem(own)) return true;
  const Index index = other.read_index(Copy::kMain);
  const auto common = std::ranges::count_if(index.files, [&](const Stamped& it) {
    const auto own_entry = entries.find(it.entry.path);
    return own_entry != entries.end() && own_entry->second.is_same_as(it.entry);
  });
  return 2 * common > std::max(std::ssize(entries), std::ssize(index.files));
}

// A folder that was cloned again, or moved to another disk or machine, cannot be told from a second experiment.
void tell_of_earlier_copy(const Store& store, const Entries& entries, Notes& notes) {
  const std::string copies = parent_of(store.copy());
  std::vector<Store> others;
  for (const auto& name : list_directory(copies)) {
    const Store other(under(copies, name));
    if (name.find('.') == std::string::npos && seems_same_project(other, store, entries)) others.push_back(other);
  }
  std::ranges::sort(others, std::greater(), [](const Store& it) { return stamp_of(it.path("lock")).modified; });
  for (const Store& other : others) {
    const auto written = Copy(other, Copy::kMain).survey();
    if (!written || written->empty()) continue;
    std::vector<std::string> paths;
    for (const auto& [entry, former] : *written) paths.push_back(entry.path + (entry.is_folder() ? "/" : ""));
    return notes.warnings.push_back(
        format("this folder gets a new copy, {}, so the job runs without what was written in {}: {}\n"
               "if it is to go on from there, stop it and move those files over",
               quote(store.copy()), quote(other.copy()), list_paths(paths)));
  }
}

Result<> bring_up_to_date(const Store& store, const Copy& copy, const Blob& manifest, const std::string& host,
                          Notes& notes) {
  const Copy main(store, Copy::kMain);
  for (const Copy& side : list_side_copies(store)) {
    if (side.is_in_use())
      notes.remarks.push_back(format("this job does not see the new files of the one in {}", quote(side.path())));
  }
  if (copy.is_main() && main.is_untouched(manifest)) return Done{};
  auto entries = store.read_entries(manifest);
  if (!entries) return entries.error();
  if (list_directory(main.path()).empty()) tell_of_earlier_copy(store, *entries, notes);
  if (!copy.is_main()) {
    const std::string reason = main.is_in_use() ? "another job runs other code in " + quote(main.path())
                                                : "an earlier job with this code has files of its own";
    if (auto linked = link_written(main, copy, *entries); !linked) return linked;
    notes.remarks.push_back(
        format("{}, so this one runs in {}, with links to the files written so far", reason, quote(copy.path())));
  }
  SetAside replaced(store);
  const auto kept = copy.update(*entries, manifest, replaced);
  notes.tell_of(replaced, format("your files take the place of some that were written on {}, which", host));
  if (!kept) return kept.error();
  if (!kept->empty()) {
    notes.warnings.push_back(
        format("the job uses these files as they were changed in {} on {}; remove one there to get yours again: {}",
               quote(copy.path()), host, list_paths(*kept)));
  }
  return Done{};
}

Result<Copy> provide_copy(const Store& store, const Blob& manifest, const std::string& host, Notes& notes) {
  if (auto gathered = gather(store, host, notes); !gathered) return gathered.error();
  auto copy = choose_copy(store, manifest);
  if (!copy) return copy;
  if (copy->is_in_use()) {
    copy->refresh();
  } else if (auto updated = bring_up_to_date(store, *copy, manifest, host, notes); !updated) {
    return updated.error();
  }
  return copy;
}

void expire(const Store& store) {
  {
    const auto lock = lock_file(store.path("lock"), LOCK_EX | LOCK_NB);
    if (!lock || !*lock || store.prune()) return;
    const Copy main(store, Copy::kMain);
    Notes unheard;
    if (!gather(store, "", unheard) || !main.clear()) return;
    main.remove_if_empty();
    for (const auto& name : list_directory(parent_of(main.path()))) {
      if (name.starts_with(name_of(main.path()) + "."))
        unlink(under(parent_of(main.path()), name).c_str());  // Only links.
    }
    // Without these lists, the nodes could not give each other the checkpoints that stay.
    constexpr std::array kOfCheckpoints{"id", "saves", "runs", "chosen", "replicas"};
    const bool has_exchanged = is_present(store.path("runs"));
    for (const auto& name : list_directory(store.path(""))) {
      if (!has_exchanged || std::ranges::count(kOfCheckpoints, name) == 0) remove_tree(store.path(name));
    }
  }
  rmdir(store.path("").c_str());  // NFS has kept the lock's file while it was open.
}

}  // namespace

Result<Claim> claim_copy(const Store& store, const Blob& manifest, const std::string& host) {
  const auto lock = store.lock();
  if (!lock) return lock.error();
  Notes notes;
  const auto copy = provide_copy(store, manifest, host, notes);
  if (!copy) {
    notes.warnings.insert(notes.warnings.begin(), copy.error().message);
    return Error{join(notes.warnings, "\n"), copy.error().hint};
  }
  auto use = copy->use();
  if (!use) return use.error();
  return Claim{*copy, std::move(*use), std::move(notes), store.id(), store.time_of_rank_0(), nanoseconds_now()};
}

std::vector<std::string> list_strays(const std::string& copies, std::int64_t since) {
  std::vector<std::string> names = list_directory(copies);
  std::erase_if(names, [&](const std::string& name) {
    if (name == kOrigins) return true;
    if (stamp_of(under(copies, name)).modified < since - kNanosecondsPerSecond) return true;  // Of another project.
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
