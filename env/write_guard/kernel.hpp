// The guard's own system calls. They pass by every wrapper, are no cancellation points, and leave errno alone.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace dlrun::guard {

static_assert(sizeof(long) == 8, "the *64 calls are taken to be the plain ones, and struct stat to be the kernel's");

// The result, or the error negated.
template <class... Arguments>
long kernel(long number, Arguments... arguments) {
  const int before = errno;
  long result = syscall(number, arguments...);
  if (result < 0) result = -errno;
  errno = before;
  return result;
}

inline int error_of(long result) { return result < 0 ? static_cast<int>(-result) : 0; }

// Of the link itself, if it is one. All zeros if nothing is there.
inline struct stat status_of(const char* path) {
  struct stat status {};
  kernel(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
  return status;
}

inline ino_t inode_of(int file) {
  struct stat status {};
  kernel(SYS_fstat, file, &status);
  return status.st_ino;
}

class OpenFile {
 public:
  OpenFile(const char* path, int flags, mode_t mode = 0)
      : number_(kernel(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (number_ >= 0) kernel(SYS_close, number_);
  }

  long number() const { return number_; }
  int error() const { return error_of(number_); }

 private:
  long number_;
};

}  // namespace dlrun::guard
