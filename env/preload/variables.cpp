// Logs which variables an import reads, also from C. A read that may not happen yet does not return: the next step
// could be MPI_Init in the name of one rank.

#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace {

using OnForbidden = void (*)(const char* name, const char* reader);

constexpr std::size_t kLongestText = 250;

constinit std::atomic<int> log_file = -1;
constinit pid_t watched = 0;
constinit std::atomic<const char* const*> forbidden = nullptr;
constinit OnForbidden on_forbidden = nullptr;

// One frame of base/bytes.hpp, in one piece, since any thread may send it.
void send_frame(std::initializer_list<std::string_view> fields) {
  std::array<char, 4 * (kLongestText + 4)> frame{};
  std::size_t size = 0;
  const auto add_length = [&](std::size_t length) {
    frame[size] = static_cast<char>(length);
    size += sizeof(std::uint32_t);
  };
  add_length(fields.size());
  for (const std::string_view field : fields) {
    const std::size_t length = field.size() < kLongestText ? field.size() : kLongestText;
    add_length(length);
    std::memcpy(&frame[size], field.data(), length);
    size += length;
  }
  while (write(log_file, frame.data(), size) < 0 && errno == EINTR) {
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// `names` ends with a null pointer, and lasts until this is called with a negative descriptor.
void dlrun_watch_variables(int descriptor, const char* const* names, OnForbidden handler) {
  watched = getpid();
  if (descriptor >= 0) {
    forbidden = names;
    on_forbidden = handler;
  }
  log_file = descriptor;
}

// `reader` is a Python module, or empty.
void dlrun_note_read(const char* name, const char* reader) {
  if (log_file < 0 || getpid() != watched) return;
  const int before = errno;
  const char* const* entry = forbidden;
  while (*entry != nullptr && std::strcmp(*entry, name) != 0) ++entry;
  if (*entry != nullptr && on_forbidden != nullptr) on_forbidden(name, reader);
  send_frame({"read", name, reader});
  while (*entry != nullptr && on_forbidden == nullptr) pause();
  errno = before;
}

// The write guard calls it.
void dlrun_note_write(const char* path) {
  if (log_file >= 0 && getpid() == watched) send_frame({"wrote", path});
}

// It does not call libc's, since an allocator may ask before dlsym can run.
char* dlrun_getenv(const char* name) asm("getenv");
char* dlrun_getenv(const char* name) {
  dlrun_note_read(name, "");
  const std::size_t length = std::strlen(name);
  for (char** entry = environ; entry != nullptr && *entry != nullptr && length > 0; ++entry) {
    if (std::strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return nullptr;
}

char* dlrun_secure_getenv(const char* name) asm("secure_getenv");
char* dlrun_secure_getenv(const char* name) { return getauxval(AT_SECURE) == 0 ? dlrun_getenv(name) : nullptr; }
}
#pragma GCC visibility pop
