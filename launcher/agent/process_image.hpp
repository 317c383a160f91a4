// Another process's memory, read without stopping it. Nothing in it is trusted, and it changes while it is read.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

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

}  // namespace dlrun
