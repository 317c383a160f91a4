// Tells the agent which variables an import reads, also from C. A read that may not happen never returns: the next
// step could be MPI_Init in the name of one rank.

#include <sys/auxv.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace {

constexpr std::size_t kLongestText = 250;

constinit std::atomic<int> agent = -1;
constinit pid_t watched = 0;
constinit const char* const* forbidden = nullptr;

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
  while (send(agent, frame.data(), size, MSG_NOSIGNAL) < 0 && errno == EINTR) {
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// `names` ends with a null pointer, and lasts until this is called with a negative socket.
void dlrun_watch_variables(int socket, const char* const* names) {
  watched = getpid();
  if (socket >= 0) forbidden = names;
  agent = socket;
}

// `reader` is a Python module, or empty.
void dlrun_note_read(const char* name, const char* reader) {
  if (agent < 0 || getpid() != watched) return;
  const int before = errno;
  send_frame({"read", name, reader});
  for (const char* const* entry = forbidden; *entry != nullptr; ++entry) {
    while (std::strcmp(*entry, name) == 0) pause();
  }
  errno = before;
}

// The write guard calls it.
void dlrun_note_write(const char* path) {
  if (agent >= 0 && getpid() == watched) send_frame({"wrote", path});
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
