// A library for LD_PRELOAD. Before each call that changes or flushes something under CALL_GATE_ROOT, it tells the
// socket CALL_GATE and waits for that to hang up. A test can so kill a process between any two such calls.
//
// It declares the calls itself and allocates nothing, because it also runs between fork and exec.

#include <linux/fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

extern "C" long syscall(long number, ...) noexcept;
extern "C" int snprintf(char* text, size_t size, const char* format, ...) noexcept;

namespace {

using Path = std::array<char, PATH_MAX>;

const char* const kGate = std::getenv("CALL_GATE");
const char* const kRoot = std::getenv("CALL_GATE_ROOT");

Path path_of(int descriptor, const char* name) {
  Path path{};
  if (name[0] != '/') {
    Path link{"/proc/self/cwd"};
    if (descriptor != AT_FDCWD) snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
    syscall(SYS_readlinkat, AT_FDCWD, link.data(), path.data(), path.size() - 1);
  }
  const size_t used = std::strlen(path.data());
  snprintf(path.data() + used, path.size() - used, used > 0 && name[0] != '\0' ? "/%s" : "%s", name);
  return path;
}

void ask(const char* call, int descriptor, const char* name) {
  if (kGate == nullptr || kRoot == nullptr) return;
  const Path path = path_of(descriptor, name);
  if (std::strncmp(path.data(), kRoot, std::strlen(kRoot)) != 0) return;

  sockaddr_un address{.sun_family = AF_UNIX};
  std::strncpy(address.sun_path, kGate, sizeof address.sun_path - 1);
  const int gate = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (connect(gate, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
    std::array<char, PATH_MAX + 64> text{};
    const int size = snprintf(text.data(), text.size(), "%ld %s %s", syscall(SYS_gettid), call, path.data());
    send(gate, text.data(), size, MSG_NOSIGNAL);
    while (recv(gate, text.data(), 1, 0) < 0 && errno == EINTR) {
    }
  }
  syscall(SYS_close, gate);
}

template <typename... Arguments>
int call(long number, Arguments... arguments) {
  return static_cast<int>(syscall(number, arguments...));
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  unsigned mode = 0;
  if ((flags & (O_CREAT | __O_TMPFILE)) != 0) {
    va_list rest;
    va_start(rest, flags);
    mode = va_arg(rest, unsigned);
    va_end(rest);
    ask("create", AT_FDCWD, path);
  }
  return call(SYS_openat, AT_FDCWD, path, flags, mode);
}

[[gnu::alias("open")]] int open64(const char* path, int flags, ...);

ssize_t write(int descriptor, const void* data, size_t size) {
  ask("write", descriptor, "");
  return syscall(SYS_write, descriptor, data, size);
}

ssize_t pwrite64(int descriptor, const void* data, size_t size, off64_t offset) {
  ask("write", descriptor, "");
  return syscall(SYS_pwrite64, descriptor, data, size, offset);
}

int fdatasync(int descriptor) {
  ask("flush", descriptor, "");
  return call(SYS_fdatasync, descriptor);
}

int fsync(int descriptor) {
  ask("flush", descriptor, "");
  return call(SYS_fsync, descriptor);
}

int mkdir(const char* path, unsigned mode) {
  ask("create", AT_FDCWD, path);
  return call(SYS_mkdirat, AT_FDCWD, path, mode);
}

int unlinkat(int folder, const char* name, int flags) {
  ask("remove", folder, name);
  return call(SYS_unlinkat, folder, name, flags);
}

int unlink(const char* path) { return unlinkat(AT_FDCWD, path, 0); }

int rmdir(const char* path) { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  ask("rename", to_folder, to);
  return call(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int rename(const char* from, const char* to) { return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0); }
}
