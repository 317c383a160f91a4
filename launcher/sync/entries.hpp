// What a snapshot holds, and how files are recognised without being read.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "os/descriptor.hpp"
#include "protocol/spec.hpp"

namespace dlrun::snapshot {

enum class Kind : std::uint8_t { kFile, kExecutable, kLink, kFolder, kOther };

struct Entry {
  std::string path;  // Relative to the top of a copy.
  Kind kind = Kind::kFile;
  Blob content;        // Of a file.
  std::string target;  // Of a link.

  bool is_file() const { return kind == Kind::kFile || kind == Kind::kExecutable; }
  bool is_folder() const { return kind == Kind::kFolder; }
  bool has_content_of(const Entry& other) const {
    return content.digest == other.content.digest && target == other.target;
  }
  bool is_same_as(const Entry& other) const { return kind == other.kind && has_content_of(other); }
};

// By path, so that a folder comes before what it holds.
using Entries = std::map<std::string, Entry>;

// While a file has the same one, it has not changed. No file has the empty one.
struct Stamp {
  std::int64_t size = 0;
  std::int64_t modified = 0;  // Both in nanoseconds.
  std::int64_t changed = 0;
  std::int64_t inode = 0;

  bool operator==(const Stamp&) const = default;
};

// An entry as it is or was on a disk. One that walk() gives has no digest yet.
struct Stamped {
  Entry entry;
  Stamp stamp;
};

inline constexpr const char* kPythonCache = "__pycache__";
inline constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;

std::int64_t nanoseconds_now();

// Empty if there is no such file.
Stamp stamp_of(const std::string& path);

// Fills in all but the path and the content, and follows no last link. Returns 0 or an errno value.
int look_at(const Descriptor& folder, const std::string& path, Stamped& file);

// Call it before the file is read. It gives the empty stamp for a file so new that the file system's clock may not
// have ticked since, as a further change would then not show.
Stamp if_settled(const Stamp& stamp);

// Visits what is in `top`, and goes into each folder for which `visit` returns true. It follows no link.
Result<> walk(const std::string& top, const std::function<bool(Stamped)>& visit);

// `path` under `folder`, either of which may be empty.
std::string under(std::string_view folder, std::string_view path);

// `path` as it is reached from `folder`; empty if they are the same. Both are absolute.
std::string relative_path(const std::string& path, const std::string& folder);

// By its name, as train.log or slurm-1.out.
bool is_log(const Entry& entry);

// For a message.
std::string list_paths(std::vector<std::string> paths);

}  // namespace dlrun::snapshot
