#include "sync/source.hpp"

#include <fcntl.h>

#include <algorithm>
#include <unordered_map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/records.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "sync/copies.hpp"
#include "sync/origins.hpp"
#include "sync/selection.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {
namespace {

constexpr const char* kSourceIndex = "source";
constexpr int kMostReadings = 5;
constexpr std::size_t kMostLeftOut = 256;

// The real path of the folder that the copy stands for.
std::string origin_of(const SyncOptions& sync) {
  if (sync.within.empty()) return sync.real_directory;
  const std::string root = normal_path(sync.directory.substr(0, sync.directory.size() - sync.within.size()));
  return real_path(root).value_or(root);
}

// Absent if the file has gone. If it `may_grow`, as a log does, it is taken at the size that it had.
Result<std::optional<Blob>> read_into(const Store& store, const std::string& path, bool may_grow, Stamp& stamp) {
  Blob earlier;
  std::int64_t size = 0;
  for (int reading = 0; reading < kMostReadings; ++reading) {
    const Stamp before = stamp_of(path);
    const Descriptor source = open_file(path, O_RDONLY | O_NOFOLLOW);
    if (!source && is_gone(errno)) return std::optional<Blob>();
    if (!source) return Error{file_error("read", path, errno).message, "make it readable, or name it in .gitignore"};
    const bool is_repeat = may_grow && reading % 2 == 1 && before.size > size;
    if (!is_repeat) size = before.size;
    stamp = is_repeat ? Stamp() : if_settled(before);
    Temporary file(store.temporary_path(), Kind::kFile);
    file.copy_from(source, size);
    const auto blob = store.add(file);
    if (!blob) return blob.error();
    if (is_repeat ? blob->digest == earlier.digest : stamp_of(path) == before) return std::optional(*blob);
    earlier = *blob;
  }
  return Error{format("{} keeps changing while --sync reads it", quote(path)),
               "wait until it is written, or name it in .gitignore"};
}

// A link leads to the same file as before: to its counterpart if that is in the directory, and otherwise to the same
// absolute path.
std::string adapt_link(const SyncOptions& sync, const Entry& link) {
  const std::string folder = parent_of(under(sync.real_directory, link.path));
  std::string target = normal_path(resolve_path(folder, link.target));
  if (link.target.starts_with('/') && !is_within(target, sync.real_directory) && is_within(target, sync.directory))
    target = under(sync.real_directory, relative_path(target, sync.directory));
  if (!is_within(target, sync.real_directory)) return link.target.starts_with('/') ? link.target : target;
  if (!link.target.starts_with('/')) return link.target;
  return target == folder ? "." : relative_path(target, folder);
}

void add_folders(std::string path, Entries& entries) {
  for (; !path.empty() && path != "."; path = parent_of(path)) entries.try_emplace(path, Entry{path, Kind::kFolder});
}

// Gives each file its blob, and leaves out those that have gone. Returns whether the index is out of date.
Result<bool> read_files(const Store& store, const SyncOptions& sync, std::vector<Stamped>& files) {
  Index index = store.read_index(kSourceIndex);
  // Other snapshots may have been pruned along with their blobs.
  const bool has_all = !index.snapshot.empty() && store.is_complete({index.snapshot});
  std::unordered_map<std::string_view, const Stamped*> known(index.files.size());
  for (const Stamped& file : index.files) known[file.entry.path] = &file;
  bool is_index_old = !has_all || index.files.size() != files.size();
  for (auto& [entry, stamp] : files) {
    if (!entry.is_file()) continue;
    const auto old = known.find(entry.path);
    if (old != known.end() && old->second->stamp == stamp && (has_all || store.has(old->second->entry.content))) {
      entry.content = old->second->entry.content;
      continue;
    }
    is_index_old = true;
    const auto blob = read_into(store, under(sync.real_directory, entry.path), !is_code(entry), stamp);
    if (!blob) return blob.error();
    entry.content = blob->value_or(Blob());
  }
  std::erase_if(files, [](const Stamped& file) { return file.entry.is_file() && file.entry.content.digest.empty(); });
  return is_index_old;
}

void keep_outermost(std::vector<std::string>& paths) {
  std::sort(paths.begin(), paths.end());
  std::stable_sort(paths.begin(), paths.end(), [](const auto& one, const auto& other) {
    return std::ranges::count(one, '/') < std::ranges::count(other, '/');
  });
  paths.resize(std::min(paths.size(), kMostLeftOut));
}

void describe(Selection& selection, SyncOptions& sync) {
  sync.files = selection.file_count;
  sync.bytes = selection.bytes;
  for (const auto& path : selection.left_out) sync.left_out.push_back(under(sync.within, path));
  for (const auto& [entry, stamp] : selection.files) {
    if (entry.kind == Kind::kLink && adapt_link(sync, entry).starts_with('/'))
      sync.links_out.push_back(under(sync.within, entry.path));
  }
  for (auto* paths : {&sync.left_out, &sync.links_out, &selection.ignored}) keep_outermost(*paths);
}

}  // namespace

// A copy stands for the nearest folder that holds both directories, so that relative paths mean what they did.
Result<> place_job(const std::string& typed, const std::string& working, bool has_given_directory,
                   const Environment& environment, JobSpec& job) {
  SyncOptions& sync = job.sync;
  const std::string given = resolve_path(working, typed);
  if (const int failure = check_directory(given, R_OK | X_OK))
    return Error{format("--sync {}: {}", quote(typed), error_text(failure)),
                 "name the folder that holds your code, as in --sync . train.py"};
  sync.real_directory = real_path(given).value_or(given);
  sync.directory = real_path(normal_path(given)) == sync.real_directory ? normal_path(given) : sync.real_directory;
  const std::string copies = folder_of_copies(environment);
  if (copies.empty()) return Error{"--sync needs a home in which to keep its snapshot", "set HOME or XDG_DATA_HOME"};

  std::string start = real_path(job.directory).value_or(normal_path(job.directory));
  std::string root = sync.real_directory;
  if (!is_within(start, root)) {
    start = normal_path(job.directory);
    root = sync.directory;
  }
  const bool stays = has_given_directory && !is_within(start, root);
  while (!stays && !is_within(start, root)) {
    root = parent_of(root);
    sync.within = relative_path(sync.directory, root);
  }
  sync.copy = find_copy(copies, origin_of(sync));
  if (!stays) job.directory = under(sync.copy, relative_path(start, root));
  return Done{};
}

std::string in_own_copy(const SyncOptions& sync, const std::string& path) {
  const std::string normal = normal_path(path);
  if (sync.directory.empty() || is_within(normal, parent_of(sync.copy))) return path;
  for (const auto* directory : {&sync.directory, &sync.real_directory}) {
    if (is_within(normal, *directory)) return under(under(sync.copy, sync.within), relative_path(normal, *directory));
  }
  return path;
}

std::string remark_on_output(const JobSpec& job) {
  const SyncOptions& sync = job.sync;
  if (sync.directory.empty() || !is_within(job.output.directory, sync.copy)) return {};
  const std::string original =
      normal_path(under(sync.directory, relative_path(job.output.directory, under(sync.copy, sync.within))));
  if (list_directory(under(original, kCheckpointFolder)).empty()) return {};
  return format("--sync does not send the checkpoints in {}; the job's output directory is in each node's copy",
                quote(original));
}

Result<> place_mounts(JobSpec& job, const Environment& environment) {
  const SyncOptions& sync = job.sync;
  std::optional<Selection> selection;
  for (Mount& mount : job.container.mounts) {
    const auto real = mount.source.starts_with('/') ? real_path(mount.source) : std::nullopt;
    if (!real) continue;
    if (!is_within(*real, sync.real_directory)) {
      if (in_own_copy(sync, mount.source) != mount.source) mount.source = *real;  // No node has that link yet.
      continue;
    }
    if (!selection) {
      auto selected = select_files(job, environment);
      if (!selected) return selected.error();
      selection = std::move(*selected);
    }
    const std::string path = relative_path(*real, sync.real_directory);
    const auto sent = std::ranges::find_if(selection->files, [&](const Stamped& it) { return it.entry.path == path; });
    if (!path.empty() && sent == selection->files.end()) continue;
    // The container starts before the files arrive, and only a folder shows what is put there later.
    if (!path.empty() && !sent->entry.is_folder())
      return Error{format("--mount cannot take the single file {} from --sync", quote(path)), "mount its folder"};
    mount.source = in_own_copy(sync, *real);
  }
  return Done{};
}

Result<> measure(JobSpec& job, const Environment& environment) {
  auto selection = select_files(job, environment);
  if (!selection) return selection.error();
  describe(*selection, job.sync);
  return Done{};
}

Result<Taken> take(JobSpec& job, const Environment& environment, const BatchRun& batch) {
  SyncOptions& sync = job.sync;
  auto selection = select_files(job, environment);
  if (!selection) return selection.error();
  describe(*selection, sync);
  const Store store(sync.copy);
  const auto lock = store.lock();
  if (!lock) return lock.error();
  if (auto noted = note_origin(sync.copy, origin_of(sync)); !noted) return noted.error();
  const auto is_index_old = read_files(store, sync, selection->files);
  if (!is_index_old) return is_index_old.error();

  Entries entries;
  for (const Stamped& file : selection->files) {
    Entry entry = file.entry;
    if (entry.kind == Kind::kLink) entry.target = adapt_link(sync, entry);
    entry.path = under(sync.within, entry.path);
    entries.emplace(std::string(entry.path), std::move(entry));
  }
  std::vector<std::string> undone = undo_edits(store, batch, selection->files, sync.within, entries);
  add_folders(sync.within, entries);
  if (is_within(job.directory, sync.copy)) add_folders(relative_path(job.directory, sync.copy), entries);
  const auto manifest = store.add_manifest(entries);
  if (!manifest) return manifest.error();
  sync.manifest = *manifest;
  auto kept = store.keep(*manifest);
  if (!kept) return kept.error();
  if (auto held = batch.job.empty() ? Done{} : store.hold_for(batch.job, *manifest); !held) return held.error();
  if (*is_index_old) {
    const Index index{undone.empty() ? manifest->digest : "", std::move(selection->files)};
    if (auto written = store.write_index(kSourceIndex, index); !written) return written.error();
  }
  store.prune();
  remove_old_copies(parent_of(sync.copy));
  Taken taken{std::move(*kept)};
  if (!undone.empty()) {
    taken.remarks.push_back("a requeued job keeps its snapshot, so submit a new one to use your changes to " +
                            list_paths(undone));
  }
  if (const auto news = store.note_ignored(selection->ignored); !news.empty())
    taken.remarks.push_back("--sync leaves out what git ignores, so the job runs without your " + list_paths(news));
  return taken;
}

}  // namespace dlrun::snapshot
