#include "features/stacks/python_layout.hpp"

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

namespace {

// Py_Version came with 3.11. The versions before it are known by a function that each added.
int find_minor_version(const ProcessImage& image) {
  if (const Address version = image.find_symbol("Py_Version"))
    return static_cast<int>(image.read(version) >> 16U & 0xffU);
  if (image.find_symbol("Py_NewRef") != 0) return 10;
  if (image.find_symbol("PyFrame_GetBack") != 0) return 9;
  return image.find_symbol("PyConfig_Read") != 0 ? 8 : 7;
}

PythonLayout layout_until_3_10(int minor) {
  return {.minor = minor,
          .runtime_interpreters = 32,
          .interpreter_threads = 8,
          .thread_frame = 24,
          .frame_previous = 24,
          .frame_code = 32,
          .frame_instruction = minor == 10 ? 96U : 104U,
          .code_file = 104,
          .code_name = 112,
          .code_first_line = 40,
          .code_line_table = 120};
}

constexpr PythonLayout kLayout311{.minor = 11,
                                  .runtime_interpreters = 40,
                                  .interpreter_threads = 16,
                                  .thread_frame = 56,
                                  .c_frame_frame = 8,
                                  .frame_previous = 48,
                                  .frame_code = 32,
                                  .frame_instruction = 56,
                                  .code_file = 112,
                                  .code_name = 120,
                                  .code_first_line = 72,
                                  .code_line_table = 136,
                                  .code_instructions = 184};

constexpr PythonLayout kLayout312{.minor = 12,
                                  .runtime_interpreters = 40,
                                  .interpreter_threads = 72,
                                  .thread_frame = 56,
                                  .c_frame_frame = 0,
                                  .frame_previous = 8,
                                  .frame_code = 0,
                                  .frame_instruction = 56,
                                  .frame_owner = 70,
                                  .code_file = 112,
                                  .code_name = 120,
                                  .code_first_line = 68,
                                  .code_line_table = 136,
                                  .code_instructions = 192,
                                  .string_ascii_data = 40,
                                  .string_other_data = 56};

// _PyRuntime now begins with _Py_DebugOffsets, a table of words whose order is fixed within a minor version.
PythonLayout published_layout(const ProcessImage& image, Address runtime, int minor) {
  const auto word = [&](unsigned in_3_13, unsigned in_3_14) {
    return image.read(runtime + sizeof(Address) * (minor == 13 ? in_3_13 : in_3_14));
  };
  const bool is_free_threaded = word(2, 2) != 0;
  return {.minor = minor,
          .runtime_interpreters = word(5, 5),
          .interpreter_next = word(8, 8),
          .interpreter_threads = word(9, 9),
          .thread_next = word(21, 24),
          .thread_frame = word(23, 26),
          .frame_previous = word(29, 32),
          .frame_code = word(30, 33),
          .frame_instruction = word(31, 34),
          .frame_owner = word(33, 36),
          .code_file = word(35, 40),
          .code_name = word(36, 41),
          .code_first_line = word(39, 44),
          .code_line_table = word(38, 43),
          .code_instructions = word(43, 48),
          .object_type = word(45, 51),
          .bytes_size = word(65, 75),
          .bytes_data = word(66, 76),
          .string_length = word(69, 79),
          .string_state = word(68, 78),
          .string_kind_bit = is_free_threaded && minor >= 14 ? 8U : 2U,
          .string_ascii_data = word(70, 80),
          .string_other_data = word(70, 80) + 16};
}

}  // namespace

Result<PythonLayout> find_python_layout(const ProcessImage& image, Address runtime) {
  const int minor = find_minor_version(image);
  if (minor < 8 || minor > 14) return Error{format("dlrun cannot read the stacks of Python 3.{}", minor)};
  if (minor <= 10) return layout_until_3_10(minor);
  if (minor <= 12) return minor == 11 ? kLayout311 : kLayout312;
  return published_layout(image, runtime, minor);
}

}  // namespace dlrun
