#include "faults.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <mutex>

namespace dlrun {
namespace {

std::recursive_mutex mutex;
Faults::Decide decider;
bool deciding = false;  // The decider's own calls pass.

std::string path_of(int descriptor) {
  std::array<char, PATH_MAX> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

bool fails(std::string_view call, const std::string& path) {
  const std::lock_guard guard(mutex);
  if (!decider || deciding) return false;
  deciding = true;
  const int failure = decider(call, path);
  deciding = false;
  errno = failure;
  return failure != 0;
}

}  // namespace

Faults::Faults(Decide decide) {
  const std::lock_guard guard(mutex);
  decider = std::move(decide);
}

Faults::~Faults() {
  const std::lock_guard guard(mutex);
  decider = nullptr;
}

int in_child(const std::function<int()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work());
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

bool killed_at(int call, const std::function<void()>& work, const Faults::Decide& others) {
  const int status = in_child([&] {
    const Faults faults([&](std::string_view name, const std::string& path) {
      if (call-- == 0) kill(getpid(), SIGKILL);
      return others ? others(name, path) : 0;
    });
    work();
    return 0;
  });
  REQUIRE((status == 0 || WTERMSIG(status) == SIGKILL));
  return status != 0;
}

bool failing_at(int call, int failure, const std::function<void()>& work, const Faults::Decide& others) {
  const Faults faults([&](std::string_view name, const std::string& path) {
    if (call-- == 0) return failure;
    return others ? others(name, path) : 0;
  });
  work();
  return call < 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
#define WRAP(Type, call, parameters, arguments, path) \
  extern "C" Type __real_##call parameters;           \
  extern "C" Type __wrap_##call parameters { return fails(#call, path) ? -1 : __real_##call arguments; }

WRAP(int, flock, (int file, int how), (file, how), path_of(file))
WRAP(int, fsync, (int file), (file), path_of(file))
WRAP(int, mkdir, (const char* path, mode_t mode), (path, mode), path)
WRAP(int, rename, (const char* from, const char* to), (from, to), to)
WRAP(int, renameat2, (int a, const char* from, int b, const char* to, unsigned how), (a, from, b, to, how), to)
WRAP(int, unlink, (const char* path), (path), path)
WRAP(int, unlinkat, (int folder, const char* path, int how), (folder, path, how), path)
WRAP(ssize_t, write, (int file, const void* bytes, size_t size), (file, bytes, size), path_of(file))

extern "C" int __real_open(const char* path, int flags, ...);
extern "C" int __wrap_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return fails("open", path) ? -1 : __real_open(path, flags, mode);
}

// Linux frees the descriptor even when it fails.
extern "C" int __real_close(int file);
extern "C" int __wrap_close(int file) {
  const std::string path = path_of(file);
  const int result = __real_close(file);
  return fails("close", path) ? -1 : result;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)

}  // namespace dlrun
