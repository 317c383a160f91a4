// Modes, owners, times and extended attributes. They are not audited, but a rank must not change the writer's.
#include <sys/time.h>
#include <utime.h>

#include "write_guard/look.hpp"
#include "write_guard/settings.hpp"

namespace dlrun::guard {
namespace {

template <class Call>
int change(int directory, const char* path, Links links, Call call) {
  if (!settings().diverts()) return call(path);
  Place place(directory, path, links);
  if (!place.is_diverted() || place.has_own()) return call(place.for_reading());
  // `touch` creates the file only if this fails.
  return place.type() == 0 ? fail(ENOENT) : 0;
}

}  // namespace

DLRUN_WRAP(int, chmod, const char* path, mode_t mode) {
  return change(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_chmod(at, mode); });
}

DLRUN_WRAP(int, lchmod, const char* path, mode_t mode) {
  return change(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_lchmod(at, mode); });
}

DLRUN_WRAP(int, fchmodat, int directory, const char* path, mode_t mode, int flags) {
  return change(directory, path, links_of(flags),
                [=](const char* at) { return next_fchmodat(directory, at, mode, flags); });
}

DLRUN_WRAP(int, chown, const char* path, uid_t user, gid_t group) {
  return change(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_chown(at, user, group); });
}

DLRUN_WRAP(int, lchown, const char* path, uid_t user, gid_t group) {
  return change(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_lchown(at, user, group); });
}

DLRUN_WRAP(int, fchownat, int directory, const char* path, uid_t user, gid_t group, int flags) {
  return change(directory, path, links_of(flags),
                [=](const char* at) { return next_fchownat(directory, at, user, group, flags); });
}

DLRUN_WRAP(int, utime, const char* path, const utimbuf* times) {
  return change(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_utime(at, times); });
}

DLRUN_WRAP(int, utimes, const char* path, const timeval* times) {
  return change(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_utimes(at, times); });
}

DLRUN_WRAP(int, lutimes, const char* path, const timeval* times) {
  return change(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_lutimes(at, times); });
}

DLRUN_WRAP(int, futimesat, int directory, const char* path, const timeval* times) {
  return change(directory, path, Links::kFollow, [=](const char* at) { return next_futimesat(directory, at, times); });
}

DLRUN_WRAP(int, utimensat, int directory, const char* path, const timespec* times, int flags) {
  return change(directory, path, links_of(flags),
                [=](const char* at) { return next_utimensat(directory, at, times, flags); });
}

DLRUN_WRAP(int, setxattr, const char* path, const char* name, const void* value, size_t size, int flags) {
  return change(AT_FDCWD, path, Links::kFollow,
                [=](const char* at) { return next_setxattr(at, name, value, size, flags); });
}

DLRUN_WRAP(int, lsetxattr, const char* path, const char* name, const void* value, size_t size, int flags) {
  return change(AT_FDCWD, path, Links::kKeep,
                [=](const char* at) { return next_lsetxattr(at, name, value, size, flags); });
}

DLRUN_WRAP(int, removexattr, const char* path, const char* name) {
  return change(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_removexattr(at, name); });
}

DLRUN_WRAP(int, lremovexattr, const char* path, const char* name) {
  return change(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_lremovexattr(at, name); });
}

DLRUN_WRAP(ssize_t, getxattr, const char* path, const char* name, void* value, size_t size) {
  return look(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_getxattr(at, name, value, size); });
}

DLRUN_WRAP(ssize_t, lgetxattr, const char* path, const char* name, void* value, size_t size) {
  return look(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_lgetxattr(at, name, value, size); });
}

DLRUN_WRAP(ssize_t, listxattr, const char* path, char* list, size_t size) {
  return look(AT_FDCWD, path, Links::kFollow, [=](const char* at) { return next_listxattr(at, list, size); });
}

DLRUN_WRAP(ssize_t, llistxattr, const char* path, char* list, size_t size) {
  return look(AT_FDCWD, path, Links::kKeep, [=](const char* at) { return next_llistxattr(at, list, size); });
}

}  // namespace dlrun::guard
