// Asking about a path.
#include <cstdlib>

#include "write_guard/look.hpp"

namespace dlrun::guard {
namespace {

// A folder that the writer has too is better entered or measured there.
template <class Call>
int prefer_shared(const char* path, Call call) {
  if (filter::is_empty()) return call(path);
  Place place(AT_FDCWD, path, Links::kFollow);
  const bool both = place.has_own() && S_ISDIR(status_of(place.shared().c_str()).st_mode);
  return call(both ? place.shared().c_str() : place.for_reading());
}

}  // namespace

// These two go straight to the kernel. Before 2.33 glibc has no stat to look up, and jemalloc calls readlink while it
// cannot yet serve dlsym.

DLRUN_REPLACE(int, fstatat, int directory, const char* path, struct stat* status, int flags) {
  const auto call = [=](const char* at, int more = 0) {
    return static_cast<int>(syscall(SYS_newfstatat, directory, at, status, flags | more));
  };
  return look(directory, path, links_of(flags), call, [&]() -> std::optional<int> {
    const int result = call(path, AT_SYMLINK_NOFOLLOW);
    if (result == 0 && S_ISLNK(status->st_mode)) return std::nullopt;
    return result;
  });
}
DLRUN_ALIAS(fstatat64, fstatat);

DLRUN_REPLACE(ssize_t, readlinkat, int directory, const char* path, char* target, size_t size) {
  return look(directory, path, Links::kKeep,
              [=](const char* at) { return syscall(SYS_readlinkat, directory, at, target, size); });
}

DLRUN_REPLACE(ssize_t, readlink, const char* path, char* target, size_t size) {
  return wrap_readlinkat(AT_FDCWD, path, target, size);
}

DLRUN_REPLACE(int, stat, const char* path, struct stat* status) { return wrap_fstatat(AT_FDCWD, path, status, 0); }
DLRUN_ALIAS(stat64, stat);

DLRUN_REPLACE(int, lstat, const char* path, struct stat* status) {
  return wrap_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
DLRUN_ALIAS(lstat64, lstat);

// Programs built for an older glibc, as wheels and conda packages are, call these three.

DLRUN_REPLACE(int, __xstat, int, const char* path, struct stat* status) { return wrap_stat(path, status); }
DLRUN_ALIAS(__xstat64, __xstat);

DLRUN_REPLACE(int, __lxstat, int, const char* path, struct stat* status) { return wrap_lstat(path, status); }
DLRUN_ALIAS(__lxstat64, __lxstat);

DLRUN_REPLACE(int, __fxstatat, int, int directory, const char* path, struct stat* status, int flags) {
  return wrap_fstatat(directory, path, status, flags);
}
DLRUN_ALIAS(__fxstatat64, __fxstatat);

DLRUN_WRAP(int, statx, int directory, const char* path, int flags, unsigned mask, void* status) {
  return look(directory, path, links_of(flags),
              [=](const char* at) { return next_statx(directory, at, flags, mask, status); });
}

DLRUN_WRAP(int, access, const char* path, int mode) {
  return look(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_access(at, mode); });
}

DLRUN_WRAP(int, euidaccess, const char* path, int mode) {
  return look(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_euidaccess(at, mode); });
}
DLRUN_ALIAS(eaccess, euidaccess);

DLRUN_WRAP(int, faccessat, int directory, const char* path, int mode, int flags) {
  return look(directory, path, links_of(flags),
              [=](const char* at) { return next_faccessat(directory, at, mode, flags); });
}

DLRUN_WRAP(char*, realpath, const char* path, char* resolved) {
  if (filter::is_empty()) return next_realpath(path, resolved);
  Place place(AT_FDCWD, path, Links::kFollow);
  if (!place.has_own()) return next_realpath(place.undiverted(), resolved);
  if (resolved == nullptr) return strdup(place.shared().c_str());
  return static_cast<char*>(std::memcpy(resolved, place.shared().c_str(), place.shared().size() + 1));
}

DLRUN_WRAP(char*, __realpath_chk, const char* path, char* resolved, size_t size) {
  return size < PATH_MAX ? next___realpath_chk(path, resolved, size) : wrap_realpath(path, resolved);
}

DLRUN_REPLACE(char*, canonicalize_file_name, const char* path) { return wrap_realpath(path, nullptr); }

DLRUN_WRAP(int, chdir, const char* path) {
  return prefer_shared(path, [](const char* at) { return next_chdir(at); });
}

DLRUN_WRAP(int, statfs, const char* path, void* status) {
  return prefer_shared(path, [=](const char* at) { return next_statfs(at, status); });
}
DLRUN_ALIAS(statfs64, statfs);

DLRUN_WRAP(int, statvfs, const char* path, void* status) {
  return prefer_shared(path, [=](const char* at) { return next_statvfs(at, status); });
}
DLRUN_ALIAS(statvfs64, statvfs);

}  // namespace dlrun::guard
