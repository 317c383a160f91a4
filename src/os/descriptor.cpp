#include "os/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include "base/text.hpp"
#include "os/paths.hpp"

namespace dlrun {

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this != &other) {
    close();
    number_ = std::exchange(other.number_, -1);
  }
  return *this;
}

void Descriptor::close() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

int must(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), std::string("cannot ") + action);
  return result;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  must(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Descriptor duplicate(int descriptor) {
  return Descriptor(must(fcntl(descriptor, F_DUPFD_CLOEXEC, 3), "duplicate a descriptor"));
}

Descriptor make_memory_file() { return Descriptor(must(memfd_create("dlrun", MFD_CLOEXEC), "make a file in memory")); }

Descriptor open_null() { return Descriptor(must(open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null")); }

std::optional<std::size_t> read_some(int descriptor, char* buffer, std::size_t size) {
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, buffer, size));
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  return count < 0 ? 0 : static_cast<std::size_t>(count);
}

int write_all(int descriptor, std::string_view bytes) { return write_and_consume(descriptor, bytes); }

int write_and_consume(int descriptor, std::string_view& bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

std::optional<std::string> read_small_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 4096> buffer{};
  while (const std::size_t count = read_some(file.get(), buffer.data(), buffer.size()).value_or(0)) {
    content.append(buffer.data(), count);
  }
  return content;
}

std::string read_whole_file(const Descriptor& file) {
  return read_small_file("/proc/self/fd/" + std::to_string(file.get())).value_or("");
}

void close_all_but_standard() {
  for (const auto& name : list_directory("/proc/self/fd")) {
    if (const auto number = parse_in_range(name, 3, INT_MAX)) ::close(*number);
  }
}

}  // namespace dlrun
