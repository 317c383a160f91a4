// One folder from which workers run. Its index tells dlrun's own files from all others, and only its own are ever
// replaced or removed. Every method may block.
#pragma once

#include <string>
#include <vector>

#include "sync/store.hpp"

namespace dlrun::snapshot {

// Whether it was empty but for Python's cache, which alone would keep a deleted package importable.
bool remove_folder(const std::string& path);

// Where files go that are in the way: a folder beside the copy, named by the time.
class SetAside {
 public:
  explicit SetAside(const Store& store);

  Result<> take(const std::string& top, const std::string& path);
  const std::string& folder() const { return folder_; }
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  std::string folder_;
  std::vector<std::string> paths_;
};

// A program or its source, as opposed to what a job may well write over, such as a checkpoint or a table of results.
bool is_code(const Entry& entry);

struct Written {
  Entry entry;                  // As it is found, without a digest.
  std::optional<Entry> former;  // What dlrun had put there.
};

class Copy {
 public:
  static constexpr const char* kMain = "main";

  Copy(Store store, std::string name) : store_(std::move(store)), name_(std::move(name)) {}

  bool is_main() const { return name_ == kMain; }
  std::string path() const { return is_main() ? store_.copy() : store_.copy() + "." + name_; }
  // The digest of the manifest that it was last brought to; empty if that was cut off.
  std::string snapshot() const { return store_.read_index(name_).snapshot; }

  // Has a network file system look again at its folders, which another node may have changed.
  void refresh() const;

  // These need the store's lock.

  bool is_in_use() const { return is_locked(store_.path(name_ + ".jobs")); }
  // Whether it has that snapshot, with every file as dlrun has left it.
  bool is_untouched(const Blob& manifest) const;
  // It is in use for as long as the result is open.
  Result<Descriptor> use() const;
  // Brings it to `entries`. A file that has changed here stays if it is no code and has not changed in the source, and
  // those are the result. Any other that is in the way is set aside.
  Result<std::vector<std::string>> update(const Entries& entries, const Blob& manifest, SetAside& aside) const;
  // Removes dlrun's own files.
  Result<> clear() const;
  // Removes the folder and its index, if nothing is left in it.
  void remove_if_empty() const;
  // Removes only the index.
  void forget() const;

  // What is not as dlrun has put it there. A folder of others stands for all that it holds.
  Result<std::vector<Written>> survey() const;

 private:
  Store store_;
  std::string name_;
};

}  // namespace dlrun::snapshot
