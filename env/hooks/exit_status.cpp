// The part of _dlrun_hooks/wrapped.py that Python cannot do: it learns the status with which the process exits.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

// Only glibc has it.
extern "C" [[gnu::weak]] int call_on_exit(void (*handler)(int, void*), void* argument) asm("on_exit");

namespace {

void write_status(int status, void* /*argument*/) {
  const char* path = std::getenv("DLRUN_STATUS_FILE");
  const char* pid = std::getenv("DLRUN_STATUS_PID");
  if (path == nullptr || pid == nullptr) return;
  pid_t owner = 0;  // strtol would need glibc 2.38 if it was built with that.
  for (; *pid != '\0'; ++pid) owner = 10 * owner + (*pid - '0');
  if (owner != getpid()) return;
  const auto byte = static_cast<unsigned char>(status);
  const int file = open(path, O_WRONLY | O_CLOEXEC);
  [[maybe_unused]] const ssize_t written = write(file, &byte, 1);
}

[[gnu::constructor]] void await_exit() {
  if (call_on_exit != nullptr && std::getenv("DLRUN_STATUS_FILE") != nullptr) call_on_exit(write_status, nullptr);
}

}  // namespace
