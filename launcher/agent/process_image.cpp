#include "agent/process_image.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstring>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr unsigned kLongestTable = 512;  // Of segments, of dynamic entries, and of symbols with one hash.

}  // namespace

// Unlike process_vm_readv, the file stays with the process that it was opened for, and no seccomp profile forbids it.
Result<ProcessImage, int> ProcessImage::open(pid_t pid, std::string_view library) {
  const std::string path = format("/proc/{}/mem", pid);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  ProcessImage image;
  image.memory_ = Descriptor(descriptor);

  const std::string program = program_of_process(pid);
  const std::string maps = read_process_file(pid, "maps");
  for (const auto line : split(maps, '\n')) {
    const auto words = split_words(line);  // Range, permissions, offset, device, inode, path.
    if (words.size() < 6 || parse_natural(words[2]) != 0) continue;
    const std::string_view file(words[5].begin(), line.end());
    if (file != program && !name_of(file).starts_with(library)) continue;
    Address start = 0;
    std::from_chars(line.begin(), line.end(), start, 16);
    // The program comes first, as for the dynamic linker.
    image.modules_.insert(file == program ? image.modules_.begin() : image.modules_.end(), image.read_exports(start));
  }
  return image;
}

bool ProcessImage::copy(Address address, void* target, std::size_t size) const {
  return pread(memory_.get(), target, size, static_cast<off_t>(address)) == static_cast<ssize_t>(size);
}

std::string ProcessImage::read_bytes(Address address, std::size_t size) const {
  std::string bytes(size, '\0');
  if (!copy(address, bytes.data(), size)) bytes.clear();
  return bytes;
}

ProcessImage::Exports ProcessImage::read_exports(Address start) const {
  const auto header = read<Elf64_Ehdr>(start);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) return {};
  Exports exports;
  Address dynamic = 0;
  for (unsigned index = 0; index < std::min<unsigned>(header.e_phnum, kLongestTable); ++index) {
    const auto segment = read<Elf64_Phdr>(start + header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) exports.bias = start - segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) dynamic = segment.p_vaddr;
  }
  for (unsigned index = 0; dynamic != 0 && index < kLongestTable; ++index) {
    const auto entry = read<Elf64_Dyn>(exports.bias + dynamic + index * sizeof(Elf64_Dyn));
    if (entry.d_tag == DT_NULL) break;
    // glibc relocates these in place; musl does not.
    const Address address = entry.d_un.d_ptr + (entry.d_un.d_ptr < exports.bias ? exports.bias : 0);
    if (entry.d_tag == DT_GNU_HASH) exports.hashes = address;
    if (entry.d_tag == DT_SYMTAB) exports.symbols = address;
    if (entry.d_tag == DT_STRTAB) exports.names = address;
  }
  return exports;
}

Address ProcessImage::find_symbol(std::string_view name) const {
  for (const auto& exports : modules_) {
    if (const Address address = find_symbol(exports, name)) return address;
  }
  return 0;
}

// A GNU hash table is a header, a Bloom filter, each bucket's first symbol, and a word for each symbol whose lowest bit
// ends the bucket.
Address ProcessImage::find_symbol(const Exports& exports, std::string_view name) const {
  struct Header {
    std::uint32_t buckets, first_symbol, filter_words, filter_shift;
  };
  const auto header = read<Header>(exports.hashes);
  if (header.buckets == 0) return 0;
  const Address table = exports.hashes + sizeof header + header.filter_words * sizeof(Address);
  const auto word = [&](Address index) { return read<std::uint32_t>(table + index * sizeof(std::uint32_t)); };

  std::uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  const Address first = word(hash % header.buckets);
  for (Address index = first; first != 0 && index < first + kLongestTable; ++index) {
    const auto symbol = read<Elf64_Sym>(exports.symbols + index * sizeof(Elf64_Sym));
    const std::string found = read_bytes(exports.names + symbol.st_name, name.size() + 1);
    if (symbol.st_shndx != SHN_UNDEF && found == std::string(name) + '\0') return exports.bias + symbol.st_value;
    if ((word(header.buckets + index - header.first_symbol) & 1U) != 0) break;
  }
  return 0;
}

}  // namespace dlrun
