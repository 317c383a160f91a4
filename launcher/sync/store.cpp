#include "sync/store.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <limits>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "protocol/packing.hpp"

namespace dlrun::snapshot {
namespace {

constexpr std::string_view kTemporaryPrefix = "new-";
constexpr std::int64_t kAgeOfAbandonedFile = 3600 * kNanosecondsPerSecond;
constexpr std::size_t kUsualPartSize = 128;
constexpr std::size_t kUsualIndexEntrySize = 100;

template <typename Value>
std::optional<Value> read_packed(const std::string& path) {
  std::string bytes;
  if (read_file(path, std::numeric_limits<int>::max(), bytes) != 0) return std::nullopt;
  return packing::from_bytes<Value>(bytes);
}

std::string marker_of(const Store& store, const Blob& manifest) { return store.path("snapshots/" + manifest.digest); }

}  // namespace

std::string folder_of_copies(const Environment& environment) {
  if (const auto data = lookup(environment, "XDG_DATA_HOME"); data && data->starts_with('/'))
    return normal_path(*data + "/dlrun/sync");
  const auto home = lookup(environment, "HOME");
  return home && home->starts_with('/') ? normal_path(*home + "/.local/share/dlrun/sync") : "";
}

// The code may hold secrets, and a copy's files do not keep their permissions.
int make_folder_of_copies(const std::string& copies) {
  if (const int failure = make_directories(parent_of(copies))) return failure;
  return mkdir(copies.c_str(), S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
}

Store own_store(const JobSpec& job) {
  const std::string copies =
      folder_of_copies(job.overrides.contains("XDG_DATA_HOME") ? job.overrides : current_environment());
  return Store(under(copies, name_of(job.sync.copy)));
}

Store store_to_serve(const JobSpec& job) {
  const Store source(job.sync.copy);
  return !job.sync.copy.empty() && source.is_complete(job.sync.manifest) ? source : own_store(job);
}

Result<Descriptor> lock_file(const std::string& path, int operation) {
  Descriptor file = open_file(path, O_RDWR | O_CREAT);
  if (!file) return file_error("write", path, errno);
  if (TEMP_FAILURE_RETRY(flock(file.get(), operation)) == 0) return file;
  if (errno == EWOULDBLOCK) return Descriptor();
  return Error{file_error("lock", path, errno).message, kChooseAnotherDisk};
}

bool is_locked(const std::string& path) {
  if (!is_present(path)) return false;
  const auto lock = lock_file(path, LOCK_EX | LOCK_NB);
  return !lock || !*lock;
}

Temporary::Temporary(std::string path, Kind kind)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kind == Kind::kExecutable ? 0777 : 0666)),
      failure_(file_ ? 0 : errno) {}

Temporary::~Temporary() {
  file_.close();
  if (!path_.empty()) remove_file(path_);
}

void Temporary::write(std::string_view bytes) {
  if (failure_ == 0) failure_ = write_all(file_.get(), bytes);
}

std::int64_t Temporary::copy_from(const Descriptor& source, std::int64_t size) {
  off_t offset = 0;
  while (failure_ == 0 && offset < size) {
    const ssize_t count = sendfile(file_.get(), source.get(), &offset, size - offset);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) failure_ = errno;
  }
  return offset;
}

Result<> Temporary::close() {
  // NFS reports a full disk whenever a descriptor of the file is closed.
  if (file_ && failure_ == 0 && ::close(dup(file_.get())) != 0) failure_ = errno;
  file_.close();
  if (failure_ != 0) return file_error("write in", parent_of(path_), failure_);
  return Done{};
}

Result<> Temporary::move_to(const std::string& path) {
  if (auto closed = close(); !closed) return closed;
  if (std::rename(path_.c_str(), path.c_str()) != 0) return file_error("write", path, errno);
  path_.clear();
  return Done{};
}

Result<Descriptor> Store::lock() const {
  if (!copy_.starts_with('/')) return Error{"you have no home there", "set HOME or XDG_DATA_HOME for your logins"};
  for (;;) {
    refresh_folder(path(""));
    int failure = make_folder_of_copies(parent_of(copy_));
    if (failure == 0) failure = make_directories(path(""));
    if (failure != 0) return Error{file_error("make", path(""), failure).message, kChooseAnotherDisk};
    auto lock = lock_file(path("lock"), LOCK_EX);
    if (!lock) return lock;
    refresh_folder(path(""));
    struct stat held {};
    fstat(lock->get(), &held);
    if (stamp_of(path("lock")).inode != static_cast<std::int64_t>(held.st_ino)) continue;  // The store has expired.
    futimens(lock->get(), nullptr);
    for (const char* name : {"blobs", "slurm", "snapshots"}) {
      mkdir(path(name).c_str(), 0777);
      refresh_entry(path(name));
    }
    return lock;
  }
}

std::string Store::temporary_path() const { return path(format("blobs/{}{}", kTemporaryPrefix, random_name())); }

bool Store::has(const Blob& blob) const {
  const Stamp stamp = stamp_of(path_of(blob));
  return stamp != Stamp() && stamp.size == blob.size;
}

Result<Blob> Store::add(Temporary& file) const {
  if (auto closed = file.close(); !closed) return closed.error();
  Blob blob;
  if (const int failure = digest_file(file.path(), blob.digest, blob.size))
    return file_error("read", file.path(), failure);
  // Another host may be reading the one that is there.
  if (auto moved = has(blob) ? Done{} : file.move_to(path_of(blob)); !moved) return moved.error();
  return blob;
}

Result<Blob> Store::add(std::string_view bytes) const {
  if (Blob blob{digest_of(bytes), std::ssize(bytes)}; has(blob)) return blob;
  Temporary file(temporary_path(), Kind::kFile);
  file.write(bytes);
  return add(file);
}

// The paths themselves decide where a part ends, so that a new file does not shift the parts after it.
Result<Blob> Store::add_manifest(const Entries& entries) const {
  std::vector<Blob> parts;
  std::vector<Entry> part;
  for (const auto& [path, entry] : entries) {
    part.push_back(entry);
    if (std::hash<std::string>()(path) % kUsualPartSize != 0 && path != entries.rbegin()->first) continue;
    auto added = add(packing::to_bytes(std::exchange(part, {})));
    if (!added) return added;
    parts.push_back(std::move(*added));
  }
  return add(packing::to_bytes(parts));
}

Result<std::vector<Blob>> Store::read_parts(const Blob& manifest) const {
  auto parts = read_packed<std::vector<Blob>>(path_of(manifest));
  if (!parts) return forget(manifest);
  return std::move(*parts);
}

Result<Entries> Store::read_entries(const Blob& manifest) const {
  const auto parts = read_parts(manifest);
  if (!parts) return parts.error();
  Entries entries;
  for (const Blob& blob : *parts) {
    auto part = read_packed<std::vector<Entry>>(path_of(blob));
    if (!part) return forget(manifest);
    for (Entry& entry : *part) entries.emplace_hint(entries.end(), std::string(entry.path), std::move(entry));
  }
  return entries;
}

bool Store::is_complete(const Blob& manifest) const { return is_present(marker_of(*this, manifest)); }

Result<Descriptor> Store::keep(const Blob& manifest) const { return lock_file(marker_of(*this, manifest), LOCK_SH); }

Error Store::forget(const Blob& manifest) const {
  remove_file(marker_of(*this, manifest));
  return {format("a file of the snapshot is missing or damaged in {}", quote(path(""))),
          "launch the job again, and it is made anew"};
}

Result<> Store::hold_for(const std::string& job, const Blob& manifest) const {
  return write("slurm/" + job, packing::to_bytes(manifest));
}

std::optional<Blob> Store::held_for(const std::string& job) const {
  auto manifest = read_packed<Blob>(path("slurm/" + job));
  return manifest && is_complete(*manifest) ? manifest : std::nullopt;
}

bool Store::prune() const {
  std::set<std::string> held;
  for (const auto& job : list_directory(path("slurm"))) {
    const std::string file = path("slurm/" + job);
    if (stamp_of(file).modified + kTimeKept < nanoseconds_now()) remove_file(file);
    if (const auto manifest = held_for(job)) held.insert(manifest->digest);
  }
  std::vector<std::string> kept;
  bool has_removed = false;
  for (const auto& digest : list_directory(path("snapshots"))) {
    if (is_placeholder(digest)) continue;
    const std::string marker = marker_of(*this, {digest});
    held.contains(digest) || is_locked(marker) ? kept.push_back(digest) : void(has_removed |= remove_file(marker) == 0);
  }
  if (!has_removed) return !kept.empty();

  std::set<std::string> needed(kept.begin(), kept.end());
  for (const auto& digest : kept) {
    const auto parts = read_parts({digest});
    const auto entries = read_entries({digest});
    if (!parts || !entries) return true;
    for (const Blob& part : *parts) needed.insert(part.digest);
    for (const auto& [path, entry] : *entries) needed.insert(entry.content.digest);
  }
  for (const auto& name : list_directory(path("blobs"))) {
    if (needed.contains(name)) continue;
    // Where a lock holds only on its own host, another may still be writing.
    const std::string file = path_of({name});
    if (!name.starts_with(kTemporaryPrefix) || stamp_of(file).changed + kAgeOfAbandonedFile < nanoseconds_now())
      remove_file(file);
  }
  return !kept.empty();
}

Index Store::read_index(const std::string& name) const {
  std::string bytes;
  if (read_file(path(name + ".index"), std::numeric_limits<int>::max(), bytes) != 0) return {};
  Index index;
  index.files.reserve(bytes.size() / kUsualIndexEntrySize);  // Growing would take longer than reading.
  packing::Reader reader(bytes);
  packing::unpack(reader, index);
  return reader.has_read_all() ? std::move(index) : Index();
}

Result<> Store::write_index(const std::string& name, const Index& index) const {
  return write(name + ".index", packing::to_bytes(index));
}

std::vector<std::string> Store::note_ignored(const std::vector<std::string>& paths) const {
  using Paths = std::vector<std::string>;
  const Paths before = read_packed<Paths>(path("ignored")).value_or(Paths());
  Paths news = paths;
  std::erase_if(news, [&](const std::string& it) { return std::ranges::count(before, it) > 0; });
  if (paths != before) (void)write("ignored", packing::to_bytes(paths));
  return news;
}

std::string Store::id() const {
  if (!is_present(path("id"))) (void)write("id", random_name());
  return read_small_file(path("id")).value_or("");
}

void Store::note_rank_0() const { (void)write("rank-0", ""); }

Result<> Store::write(const std::string& name, std::string_view bytes) const {
  Temporary file(temporary_path(), Kind::kFile);
  file.write(bytes);
  return file.move_to(path(name));
}

}  // namespace dlrun::snapshot
