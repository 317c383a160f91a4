#pragma once

#include <unistd.h>
#include <array>
#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace dlrun {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor() { close(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void close();

 private:
  int number_ = -1;
};

struct Pipe {
  Descriptor read_end;
  Descriptor write_end;
};

// Throws std::system_error if `result` is negative. For calls that fail only when the machine has run out of
// descriptors, memory or processes; the watchdog reports that and cleans up.
int must(int result, const char* action);

// All of these are closed on exec.
Pipe make_pipe();
std::pair<Descriptor, Descriptor> make_socket_pair();
Descriptor duplicate(int descriptor);
Descriptor open_null();
Descriptor make_memory_file();

// Reads what is there. 0 at the end of input or on an error; absent when the read would block.
std::optional<std::size_t> read_some(int descriptor, char* buffer, std::size_t size);

// Blocks until all is written, also on a descriptor that someone made non-blocking. Returns 0 or an errno value.
int write_all(int descriptor, std::string_view bytes);
// The same, and leaves in `bytes` what was not written.
int write_and_consume(int descriptor, std::string_view& bytes);

// For small files such as those under /proc. Absent when it cannot be opened.
std::optional<std::string> read_small_file(const std::string& path);

// From its start, through a descriptor that another process may be writing to.
std::string read_whole_file(const Descriptor& file);

// Closes every descriptor above 2.
void close_all_but_standard();

}  // namespace dlrun
