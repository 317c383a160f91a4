// Where CPython keeps what a stack is made of, on 64-bit machines.

#pragma once

#include <sys/types.h>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

// Another process's memory, read without stopping it. Nothing in it is trusted, and it changes while it is read.

using Address = std::uint64_t;

// Any call can block, since a page may have to come from a stalled file system.
class ProcessImage {
 public:
  // Symbols are sought in the program, and in the libraries whose names begin with `library`. Fails with an errno
  // value.
  static Result<ProcessImage, int> open(pid_t pid, std::string_view library);

  // What cannot be read comes as zeros, so that a chain of reads ends by itself.
  template <typename Value = Address>
  Value read(Address address) const {
    Value value{};
    return copy(address, &value, sizeof value) ? value : Value{};
  }

  // Empty if they cannot be read.
  std::string read_bytes(Address address, std::size_t size) const;

  // The address of an exported symbol, or 0. The tables are those in memory: the files may be gone, or in a container.
  Address find_symbol(std::string_view name) const;

 private:
  struct Exports {
    Address bias = 0;
    Address hashes = 0;
    Address symbols = 0;
    Address names = 0;
  };

  bool copy(Address address, void* target, std::size_t size) const;
  Exports read_exports(Address start) const;
  Address find_symbol(const Exports& exports, std::string_view name) const;

  Descriptor memory_;
  std::vector<Exports> modules_;
};

// Offsets within the structures that their names begin with. The defaults hold for most versions before 3.13.
struct PythonLayout {
  int minor = 0;
  Address runtime_interpreters = 0;
  Address interpreter_next = 0;
  Address interpreter_threads = 0;
  Address thread_next = 8;
  Address thread_frame = 0;
  std::optional<Address> c_frame_frame;  // In 3.11 and 3.12 a _PyCFrame lies between a thread and its frame.
  Address frame_previous = 0;
  Address frame_code = 0;
  Address frame_instruction = 0;  // An index until 3.10, then a pointer.
  std::optional<Address> frame_owner;
  Address code_file = 0;
  Address code_name = 0;
  Address code_first_line = 0;
  Address code_line_table = 0;
  Address code_instructions = 0;
  Address object_type = 8;
  Address bytes_size = 16;
  Address bytes_data = 32;
  Address string_length = 16;
  Address string_state = 32;
  unsigned string_kind_bit = 2;
  Address string_ascii_data = 48;
  Address string_other_data = 72;
};

// `runtime` is the address of _PyRuntime.
Result<PythonLayout> find_python_layout(const ProcessImage& image, Address runtime);

}  // namespace dlrun
