// The folder beside a copy in which a host keeps the snapshots of that copy, where neither the user nor a worker
// changes them. Hosts that share a home share it.
//
//   lock         Held by whoever changes the store or a copy.
//   blobs/       Contents by their digests, each put there by a rename.
//   snapshots/   An empty file for each snapshot whose blobs are all there. Its jobs hold a shared lock on it.
//   slurm/       For each Slurm job, its last snapshot's manifest, which a requeue needs.
//   NAME.index   What dlrun has read from the source, or written to a copy.
//   NAME.jobs    The jobs that run in that copy hold a shared lock on it.
//   id           A random name.
//   rank-0       Made anew whenever a rank 0 starts from this store.
//   saves, runs, chosen, replicas*   Of _dlrun_hooks/node_saves.py.
//   ignored      What the user has been told that the snapshots leave out.
//
// Nothing is flushed. What a power cut has emptied is noticed by its size, and is sent again.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "os/descriptor.hpp"
#include "sync/entries.hpp"

namespace dlrun::snapshot {

inline constexpr std::string_view kStoreSuffix = ".store";
inline constexpr const char* kChooseAnotherDisk = "to keep the nodes' copies elsewhere, add -x XDG_DATA_HOME=FOLDER";
inline constexpr std::size_t kNameDigits = 8;  // Of a digest in a copy's name.
inline constexpr std::int64_t kTimeKept = std::int64_t{30} * 24 * 3600 * kNanosecondsPerSecond;

// Where this host has its copies and stores. Empty for a user without a home.
std::string folder_of_copies(const Environment& environment);
// Returns 0 or an errno value.
int make_folder_of_copies(const std::string& copies);

// Takes a lock of flock(2) on a file, which it makes if need be. With LOCK_NB, the result is empty if another has it.
Result<Descriptor> lock_file(const std::string& path, int operation);
bool is_locked(const std::string& path);

struct Index {
  std::string snapshot;  // Empty while a copy is being changed.
  // A path is there more than once if a change was cut off, and its file may then be any of them.
  std::vector<Stamped> files;
  // Sorted. These were there already as the snapshot has them, like results that the user has fetched from the copy.
  std::vector<std::string> foreign;
};

// A file that is being written in a store. It is removed unless it has been moved.
class Temporary {
 public:
  Temporary(std::string path, Kind kind);
  ~Temporary();
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  const std::string& path() const { return path_; }
  // A failure shows at the end.
  void write(std::string_view bytes);
  // Returns how many bytes there were, up to `size`.
  std::int64_t copy_from(const Descriptor& source, std::int64_t size);
  Result<> close();
  Result<> move_to(const std::string& path);

 private:
  std::string path_;
  Descriptor file_;
  int failure_;
};

// Every method may block.
class Store {
 public:
  explicit Store(std::string copy) : copy_(std::move(copy)) {}

  const std::string& copy() const { return copy_; }
  std::string path(std::string_view name) const { return under(copy_ + std::string(kStoreSuffix), name); }

  // Makes the store if need be, and waits for its lock.
  Result<Descriptor> lock() const;

  std::string path_of(const Blob& blob) const { return path("blobs/" + blob.digest); }
  std::string temporary_path() const;
  bool has(const Blob& blob) const;
  // Puts the file among the blobs, under the digest that it turns out to have.
  Result<Blob> add(Temporary& file) const;
  Result<Blob> add(std::string_view bytes) const;

  // A manifest is a list of parts, which are lists of entries. A change to a few files leaves most parts as they were.
  Result<Blob> add_manifest(const Entries& entries) const;
  Result<std::vector<Blob>> read_parts(const Blob& manifest) const;
  Result<Entries> read_entries(const Blob& manifest) const;

  bool is_complete(const Blob& manifest) const;
  // Notes that it is complete, and keeps it for as long as the result is open.
  Result<Descriptor> keep(const Blob& manifest) const;
  // It has turned out to lack a blob. The error says so.
  Error forget(const Blob& manifest) const;
  // Keeps it for the next run of a Slurm job, or for kTimeKept.
  Result<> hold_for(const std::string& job, const Blob& manifest) const;
  std::optional<Blob> held_for(const std::string& job) const;
  // Removes the snapshots that nobody keeps, and says whether any is left.
  bool prune() const;

  // Empty if there is none.
  Index read_index(const std::string& name) const;
  Result<> write_index(const std::string& name, const Index& index) const;

  // Those of `paths` that were not among them the last time.
  std::vector<std::string> note_ignored(const std::vector<std::string>& paths) const;
  // The same on hosts that share the store, and only there. It needs the lock.
  std::string id() const;
  void note_rank_0() const;
  std::int64_t time_of_rank_0() const { return stamp_of(path("rank-0")).modified; }

 private:
  Result<> write(const std::string& name, std::string_view bytes) const;

  std::string copy_;
};

// The store that this host has for the job. Without a home, it cannot be locked.
Store own_store(const JobSpec& job);
// The same, or on the launching host the one that has the snapshot.
Store store_to_serve(const JobSpec& job);

}  // namespace dlrun::snapshot
