#include "sync/requeue.hpp"

#include <set>

#include "os/paths.hpp"

namespace dlrun::snapshot {
namespace {

constexpr Milliseconds kClockSkew = kSecond;  // Of a file server.

void overwrite(Entries& entries, const Entry& entry) {
  if (!entry.is_folder()) entries.erase(entries.lower_bound(entry.path + '/'), entries.lower_bound(entry.path + '0'));
  entries[entry.path] = entry;
  for (std::string path = entry.path; path.find('/') != std::string::npos;) {
    path = parent_of(path);
    entries[path] = {path, Kind::kFolder};
  }
}

}  // namespace

std::vector<std::string> undo_edits(const Store& store, const BatchRun& run, const std::vector<Stamped>& files,
                                    const std::string& within, Entries& entries) {
  const auto manifest = run.is_requeued ? store.held_for(run.job) : std::nullopt;
  if (!manifest) return {};
  auto earlier = store.read_entries(*manifest);
  if (!earlier) return {};
  const std::int64_t began = (run.began - kClockSkew) * (kNanosecondsPerSecond / kSecond);
  for (const auto& [entry, stamp] : files) {
    const bool is_new = stamp == Stamp() || stamp.changed >= began;
    if (is_new) overwrite(*earlier, entries.at(under(within, entry.path)));
  }
  std::set<std::string> undone;
  const auto note_differences = [&](const Entries& one, const Entries& other) {
    for (const auto& [path, entry] : one) {
      const auto found = other.find(path);
      if (!entry.is_folder() && !is_log(entry) && (found == other.end() || !found->second.is_same_as(entry)))
        undone.insert(path);
    }
  };
  note_differences(entries, *earlier);
  note_differences(*earlier, entries);
  entries = std::move(*earlier);
  return {undone.begin(), undone.end()};
}

}  // namespace dlrun::snapshot
