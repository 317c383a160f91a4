#include "sync/entries.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>
#include <filesystem>

#include "base/text.hpp"
#include "output/files.hpp"

namespace dlrun::snapshot {
namespace {

std::int64_t nanoseconds_of(const timespec& time) { return time.tv_sec * kNanosecondsPerSecond + time.tv_nsec; }

Stamp stamp_from(const struct stat& status) {
  return {status.st_size, nanoseconds_of(status.st_mtim), nanoseconds_of(status.st_ctim),
          static_cast<std::int64_t>(status.st_ino)};
}

Kind kind_of(mode_t mode) {
  if (S_ISREG(mode)) return (mode & S_IXUSR) != 0 ? Kind::kExecutable : Kind::kFile;
  return S_ISDIR(mode) ? Kind::kFolder : S_ISLNK(mode) ? Kind::kLink : Kind::kOther;
}

Result<> read_folder(const std::string& top, const std::string& folder, std::vector<Stamped>& found) {
  const std::string path = under(top, folder);
  std::vector<std::string> names;
  const Descriptor opened = open_file(path, O_RDONLY | O_DIRECTORY);
  const int failure = opened ? list_folder(path, names) : errno;
  if (failure != 0 && !is_gone(failure)) return file_error("read", path, failure);
  found.reserve(names.size());
  for (const auto& name : names) {
    Stamped& file = found.emplace_back();
    file.entry.path = under(folder, name);
    const int cause = look_at(opened, name, file);
    if (cause != 0 && !is_gone(cause)) return file_error("look at", under(path, name), cause);
    if (cause != 0) found.pop_back();
  }
  return Done{};
}

}  // namespace

std::int64_t nanoseconds_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return nanoseconds_of(now);
}

Stamp stamp_of(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 ? stamp_from(status) : Stamp();
}

int look_at(const Descriptor& folder, const std::string& path, Stamped& file) {
  struct stat status {};
  if (fstatat(folder.get(), path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return errno;
  file.stamp = stamp_from(status);
  file.entry.kind = kind_of(status.st_mode);
  if (file.entry.kind != Kind::kLink) return 0;
  std::array<char, PATH_MAX> target{};
  if (readlinkat(folder.get(), path.c_str(), target.data(), target.size() - 1) < 0) return ENOENT;  // It was replaced.
  file.entry.target = target.data();
  return 0;
}

Stamp if_settled(const Stamp& stamp) {
  const bool has_whole_seconds = stamp.changed % kNanosecondsPerSecond == 0;
  const std::int64_t tick = has_whole_seconds ? 3 * kNanosecondsPerSecond : kNanosecondsPerSecond / 20;
  return stamp.changed + tick < nanoseconds_now() ? stamp : Stamp();
}

Result<> walk(const std::string& top, const std::function<bool(Stamped)>& visit) {
  for (std::vector<std::string> folders{""}; !folders.empty();) {
    std::vector<Stamped> found;
    if (auto read = read_folder(top, folders.back(), found); !read) return read;
    folders.pop_back();
    for (Stamped& item : found) {
      std::string folder = item.entry.is_folder() ? item.entry.path : "";
      if (visit(std::move(item)) && !folder.empty()) folders.push_back(std::move(folder));
    }
  }
  return Done{};
}

std::string under(std::string_view folder, std::string_view path) {
  const bool needs_slash = !folder.empty() && !folder.ends_with('/') && !path.empty();
  return std::string(folder).append(needs_slash ? "/" : "").append(path);
}

std::string relative_path(const std::string& path, const std::string& folder) {
  const std::string relative = std::filesystem::path(path).lexically_relative(folder);
  return relative == "." ? "" : relative;
}

bool is_log(const Entry& entry) {
  const std::string& path = entry.path;
  return entry.kind == Kind::kFile && (path.ends_with(".log") || path.ends_with(".out") || path.ends_with(".err"));
}

std::string list_paths(std::vector<std::string> paths) {
  for (auto& path : paths) path = printable(path);
  return join_briefly(paths);
}

}  // namespace dlrun::snapshot
