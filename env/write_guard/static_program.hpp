// Tells which programs LD_PRELOAD cannot enter. The agent asks about PROGRAM, and the guard about its children.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace dlrun::guard {

// True for an ELF file that names no loader. Scripts, and files that cannot be read, get the benefit of the doubt.
inline bool is_static_program(const char* path) {
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  const auto read_at = [file](auto& record, Elf64_Off offset) {
    return syscall(SYS_pread64, file, &record, sizeof record, offset) == sizeof record;
  };
  Elf64_Ehdr header{};
  bool is_static =
      read_at(header, 0) && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64;
  for (Elf64_Off index = 0; is_static && index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    is_static = read_at(segment, header.e_phoff + index * header.e_phentsize) && segment.p_type != PT_INTERP;
  }
  syscall(SYS_close, file);
  return is_static;
}

}  // namespace dlrun::guard
