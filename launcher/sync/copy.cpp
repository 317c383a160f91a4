#include "sync/copy.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <iterator>
#include <span>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/location.hpp"

namespace dlrun::snapshot {
namespace {

constexpr auto kPathOf = [](const Stamped& file) -> std::string_view { return file.entry.path; };

// What is in a copy, beside what its index says.
class Comparison {
 public:
  Comparison(std::string top, Index index) : top_(std::move(top)), index_(std::move(index)) {
    // Only the index of a change that was cut off is out of order.
    if (!std::ranges::is_sorted(index_.files, {}, kPathOf)) std::ranges::stable_sort(index_.files, {}, kPathOf);
  }

  // It enters only the folders of the index and of `wanted`, since the others may be huge.
  Result<> look(const Entries& wanted) {
    return walk(top_, [&](Stamped file) {
      const std::string path = file.entry.path;
      found.emplace(path, std::move(file));
      const auto entry = wanted.find(path);
      return (entry != wanted.end() && entry->second.is_folder()) || has_folder(known(path));
    });
  }

  // Like look({}), but it leaves out the files whose stamps show them to be dlrun's own.
  Result<> look_for_changes() {
    return walk(top_, [&](Stamped file) {
      const auto olds = known(file.entry.path);
      if (olds.empty() || olds[0].stamp != file.stamp || is_foreign(file))
        found.emplace(std::string(file.entry.path), std::move(file));
      return has_folder(olds);
    });
  }

  const Index& index() const { return index_; }

  std::span<const Stamped> known(std::string_view path) const {
    const auto first = std::ranges::lower_bound(index_.files, path, {}, kPathOf);
    return {first, std::find_if(first, index_.files.end(), [&](const Stamped& it) { return it.entry.path != path; })};
  }

  // Reads the file only if neither its stamp nor its size can tell.
  bool holds(Stamped& file, const Entry& entry) const {
    if (!file.entry.is_file() || !entry.is_file()) return file.entry.is_same_as(entry);
    Blob& content = file.entry.content;
    for (const Stamped& old : known(entry.path)) {
      if (old.stamp == file.stamp && old.stamp != Stamp()) content = old.entry.content;
    }
    if (content.digest.empty() && file.stamp.size == entry.content.size) {
      file.stamp = if_settled(file.stamp);
      digest_file(under(top_, entry.path), content.digest, content.size);
    }
    return file.entry.has_content_of(entry);
  }

  bool is_own(Stamped& file) const {
    return !is_foreign(file) &&
           std::ranges::any_of(known(file.entry.path), [&](const Stamped& old) { return holds(file, old.entry); });
  }

  // Those that `wanted` needs no change to, though dlrun has not written them.
  std::vector<std::string> find_foreign(const Entries& wanted) {
    std::vector<std::string> paths;
    for (auto& [path, file] : found) {
      const auto entry = wanted.find(path);
      if (entry != wanted.end() && !file.entry.is_folder() && !is_own(file) && holds(file, entry->second))
        paths.push_back(path);
    }
    return paths;
  }

  std::map<std::string, Stamped> found;

 private:
  bool is_foreign(const Stamped& file) const { return std::ranges::binary_search(index_.foreign, file.entry.path); }
  static bool has_folder(std::span<const Stamped> files) {
    return std::ranges::any_of(files, [](const Stamped& it) { return it.entry.is_folder(); });
  }

  std::string top_;
  Index index_;
};

Result<> remove_unwanted(const std::string& top, const Entries& wanted, Comparison& copy) {
  std::vector<std::string> removed;
  for (auto item = copy.found.rbegin(); item != copy.found.rend(); ++item) {
    auto& [path, file] = *item;
    const auto entry = wanted.find(path);
    if ((entry != wanted.end() && entry->second.is_folder() == file.entry.is_folder()) || !copy.is_own(file)) continue;
    if (file.entry.is_folder()) {
      if (!remove_folder(under(top, path))) continue;
    } else if (const int failure = remove_file(under(top, path))) {
      return file_error("remove", under(top, path), failure);
    }
    removed.push_back(path);
  }
  for (const auto& path : removed) copy.found.erase(path);
  return Done{};
}

// Python's cache tells a file's versions apart by their size and second, so the new one gets a later second than the
// `former`. Its time is finer than any that a later write could give it, unless the file system rounds it.
Result<Stamp> write_entry(const Store& store, const Blob& manifest, const Entry& entry, const std::string& path,
                          std::int64_t former) {
  if (entry.is_folder()) {
    if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) return file_error("make", path, errno);
    return Stamp();
  }
  if (entry.kind == Kind::kLink) {
    remove_file(path);
    if (symlink(entry.target.c_str(), path.c_str()) != 0) return file_error("make the link", path, errno);
    return Stamp();
  }
  const Descriptor blob = open_file(store.path_of(entry.content), O_RDONLY);
  if (!blob) return store.forget(manifest);
  Temporary file(store.temporary_path(), entry.kind);
  const std::int64_t size = file.copy_from(blob, entry.content.size);
  if (auto closed = file.close(); !closed) return closed.error();
  if (size != entry.content.size) return store.forget(manifest);
  const std::int64_t time =
      std::max(nanoseconds_now(), (former / kNanosecondsPerSecond + 1) * kNanosecondsPerSecond + 1);
  const timespec modified{time / kNanosecondsPerSecond, time % kNanosecondsPerSecond};
  utimensat(AT_FDCWD, file.path().c_str(), std::array{modified, modified}.data(), 0);
  if (auto moved = file.move_to(path); !moved) return moved.error();
  const Stamp stamp = stamp_of(path);
  return stamp.modified == time ? stamp : Stamp();
}

}  // namespace

bool remove_folder(const std::string& path) {
  if (const std::string cache = under(path, kPythonCache); list_directory(path) == std::vector{name_of(cache)}) {
    for (const auto& name : list_directory(cache)) {
      if (name.ends_with(".pyc")) remove_file(under(cache, name));
    }
    rmdir(cache.c_str());
  }
  return rmdir(path.c_str()) == 0;
}

SetAside::SetAside(const Store& store)
    : folder_(format("{}.set-aside/{}", store.copy(), local_stamp(std::time(nullptr)))) {}

Result<> SetAside::take(const std::string& top, const std::string& path) {
  std::string place = under(folder_, path);
  while (is_present(place)) place += "~";
  int failure = make_directories(parent_of(place));
  if (failure == 0 && std::rename(under(top, path).c_str(), place.c_str()) != 0) failure = errno;
  if (failure != 0) return file_error("set aside", under(top, path), failure);
  paths_.push_back(path);
  return Done{};
}

bool is_code(const Entry& entry) {
  constexpr std::array kEndings{".py", ".pyx", ".sh",  ".bash", ".c",  ".cc", ".cpp", ".cu",
                                ".h",  ".hpp", ".cuh", ".so",   ".jl", ".R",  ".lua", ".pl"};
  return entry.kind == Kind::kExecutable ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return entry.path.ends_with(ending); });
}

void Copy::refresh() const {
  refresh_entry(path());
  for (const auto& [entry, stamp] : store_.read_index(name_).files) {
    if (entry.is_folder()) refresh_entry(under(path(), entry.path));
  }
}

bool Copy::is_untouched(const Blob& manifest) const {
  const Index index = store_.read_index(name_);
  const Descriptor top = open_file(path(), O_PATH | O_DIRECTORY);
  if (index.snapshot != manifest.digest || !top) return false;
  return std::ranges::all_of(index.files, [&](const Stamped& file) {
    Stamped found;
    if (look_at(top, file.entry.path, found) != 0) return false;
    return file.entry.is_file() ? found.stamp == file.stamp : found.entry.is_same_as(file.entry);
  });
}

Result<Descriptor> Copy::use() const { return lock_file(store_.path(name_ + ".jobs"), LOCK_SH); }

Result<std::vector<std::string>> Copy::update(const Entries& entries, const Blob& manifest, SetAside& aside) const {
  const std::string top = path();
  if (const int failure = make_directories(top)) return file_error("make", top, failure);
  Comparison copy(top, store_.read_index(name_));
  if (auto looked = copy.look(entries); !looked) return looked.error();

  // Whenever this is cut off, the index covers what it has written.
  Index index{manifest.digest, {}, copy.find_foreign(entries)};
  bool is_index_old = copy.index().snapshot != manifest.digest || copy.index().files.size() != entries.size() ||
                      copy.index().foreign != index.foreign;
  Index planned;
  std::ranges::set_union(index.foreign, copy.index().foreign, std::back_inserter(planned.foreign));
  for (const auto& item : entries) {
    const Entry& entry = item.second;
    if (std::ranges::none_of(copy.known(entry.path), [&](const Stamped& old) { return old.entry.is_same_as(entry); }))
      planned.files.push_back({entry});
  }
  if (is_index_old |= !planned.files.empty(); is_index_old) {
    planned.files.insert(planned.files.end(), copy.index().files.begin(), copy.index().files.end());
    if (auto written = store_.write_index(name_, planned); !written) return written.error();
  }

  if (auto removed = remove_unwanted(top, entries, copy); !removed) return removed.error();
  std::vector<std::string> kept;
  for (const auto& item : entries) {
    const Entry& entry = item.second;
    const auto known = copy.known(entry.path);
    const auto found = copy.found.find(entry.path);
    Stamped* file = found == copy.found.end() ? nullptr : &found->second;
    Stamp& stamp = index.files.emplace_back(Stamped{entry}).stamp;
    if (file != nullptr && copy.holds(*file, entry) && file->entry.kind == entry.kind) {
      if (entry.is_file()) stamp = file->stamp;
      is_index_old |= known.size() != 1 || known[0].stamp != stamp;
      continue;
    }
    const std::string place = under(top, entry.path);
    const Stamp former = file != nullptr ? stamp_of(place) : Stamp();
    if (file != nullptr && (file->entry.is_folder() || !(copy.holds(*file, entry) || copy.is_own(*file)))) {
      const bool is_as_before =
          !known.empty() && std::ranges::all_of(known, [&](const Stamped& old) { return old.entry.is_same_as(entry); });
      const bool has_content = !file->entry.is_folder() && former.size > 0;  // A power cut may have emptied it.
      if (is_as_before && has_content && !entry.is_folder() && !is_code(entry)) {
        kept.push_back(entry.path);
        continue;
      }
      if (auto taken = aside.take(top, entry.path); !taken) return taken.error();
    }
    const auto written = write_entry(store_, manifest, entry, place, former.modified);
    if (!written) return written.error();
    stamp = *written;
    is_index_old = true;
  }
  if (auto written = is_index_old ? store_.write_index(name_, index) : Done{}; !written) return written.error();
  return kept;
}

Result<> Copy::clear() const {
  Comparison copy(path(), store_.read_index(name_));
  if (auto looked = copy.look({}); !looked) return looked;
  if (auto removed = remove_unwanted(path(), {}, copy); !removed) return removed;
  return store_.write_index(name_, {});
}

void Copy::remove_if_empty() const {
  if (remove_folder(path()) || !is_present(path())) forget();
}

void Copy::forget() const {
  for (const char* ending : {".jobs", ".index"}) remove_file(store_.path(name_ + ending));
}

Result<std::vector<Written>> Copy::survey() const {
  Comparison copy(path(), store_.read_index(name_));
  if (auto looked = copy.look_for_changes(); !looked) return looked.error();
  std::vector<Written> written;
  for (auto& [path, file] : copy.found) {
    if (copy.is_own(file) || name_of(path) == kPythonCache || is_placeholder(name_of(path))) continue;
    const auto known = copy.known(path);
    written.push_back({file.entry, known.empty() ? std::nullopt : std::optional(known[0].entry)});
  }
  return written;
}

}  // namespace dlrun::snapshot
