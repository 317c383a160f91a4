#include "hosts/text_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr const char* kSaveAsText = "check that this is the right file, and save it as plain UTF-8 text";
constexpr const char* kCheckFile = "check that this is the right file";
constexpr std::size_t kMostFileLines = std::size_t{2} * kMaxRanks;  // A node file has one for each rank.
constexpr std::size_t kLongestFileLine = std::size_t{1} << 20U;
constexpr int kSecondsForWriter = 3;

enum class ByteOrder : std::uint8_t { kLittle, kBig };

Error unreadable(int error_number) {
  if (error_number == EISDIR) return {"it is a directory", "name a file in it"};
  return {error_text(error_number), error_number == EACCES ? "check its permissions" : "check the path"};
}

// Counts as it reads, since pipes and devices have no size to ask for.
Result<std::string> read_bytes(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file) return unreadable(errno);
  // A plain open would wait for ever for a named pipe that nobody writes to. A slow writer is waited for.
  struct stat status {};
  pollfd awaited{.fd = file.get(), .events = POLLIN};
  const bool is_silent_pipe = fstat(file.get(), &status) == 0 && S_ISFIFO(status.st_mode) &&
                              TEMP_FAILURE_RETRY(poll(&awaited, 1, kSecondsForWriter * 1000)) == 0;
  std::string bytes;
  if (is_silent_pipe) {
    char first = 0;
    const ssize_t count = read(file.get(), &first, 1);
    if (count > 0) bytes += first;
    if (count == 0) {
      return Error{format("it is a pipe, and nothing has opened it for writing within {}s", kSecondsForWriter),
                   "start the program that writes to it first"};
    }
  }
  fcntl(file.get(), F_SETFL, 0);
  std::array<char, 65536> buffer{};
  while (bytes.size() <= kMaxInputFileBytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) return unreadable(errno);
    if (count == 0) return bytes;
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return Error{format("it is larger than {} MiB", kMaxInputFileBytes >> 20U), kCheckFile};
}

std::uint32_t unit_at(std::string_view bytes, std::size_t offset, ByteOrder order) {
  const std::uint32_t first = static_cast<unsigned char>(bytes[offset]);
  const std::uint32_t second = static_cast<unsigned char>(bytes[offset + 1]);
  return order == ByteOrder::kBig ? (first << 8U) | second : (second << 8U) | first;
}

// Without a mark, UTF-16 shows by being mostly ASCII. That takes NUL bytes, so no valid UTF-8 file is mistaken for it.
std::optional<ByteOrder> detect_utf16(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return ByteOrder::kLittle;
  if (bytes.starts_with("\xfe\xff")) return ByteOrder::kBig;
  for (const auto order : {ByteOrder::kLittle, ByteOrder::kBig}) {
    std::size_t ascii = 0;
    for (std::size_t offset = 0; offset + 1 < bytes.size(); offset += 2) {
      const auto unit = unit_at(bytes, offset, order);
      if (unit > 0 && unit < 0x80) ++ascii;
    }
    if (ascii > bytes.size() / 4) return order;
  }
  return std::nullopt;
}

void append_utf8(std::uint32_t code, std::string& text) {
  constexpr std::array<std::uint32_t, 4> kLeads = {0x00, 0xc0, 0xe0, 0xf0};
  unsigned trailing = 0;
  for (const std::uint32_t threshold : {0x80U, 0x800U, 0x10000U}) trailing += code >= threshold ? 1 : 0;
  text += static_cast<char>(kLeads.at(trailing) | (code >> (6 * trailing)));
  for (; trailing > 0; --trailing) text += static_cast<char>(0x80U | ((code >> (6 * (trailing - 1))) & 0x3fU));
}

// Not iconv: it loads its converters at run time, and small container images leave them out.
Result<std::string> from_utf16(std::string_view bytes, ByteOrder order) {
  const Error damaged{"it looks like UTF-16, but is cut short or damaged", kSaveAsText};
  if (bytes.size() % 2 != 0) return damaged;
  std::string text;
  for (std::size_t offset = 0; offset < bytes.size(); offset += 2) {
    std::uint32_t code = unit_at(bytes, offset, order);
    if (code >= 0xd800 && code <= 0xdfff) {
      offset += 2;
      const std::uint32_t low = offset < bytes.size() ? unit_at(bytes, offset, order) : 0;
      if (code > 0xdbff || low < 0xdc00 || low > 0xdfff) return damaged;
      code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
    }
    append_utf8(code, text);
  }
  return text;
}

std::string with_plain_lines(std::string_view text) {
  if (text.ends_with('\x1a')) text.remove_suffix(1);  // Windows's `copy a+b` ends its file with Ctrl-Z.
  std::string plain;
  while (!text.empty()) {
    // On every line, because `cat a b` leaves the second file's mark in the middle.
    while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    const auto end = text.find_first_of("\r\n");
    plain += text.substr(0, end);
    if (end == std::string_view::npos) break;
    plain += '\n';
    text.remove_prefix(end + (text.substr(end, 2) == "\r\n" ? 2 : 1));
  }
  return plain;
}

Result<> check_lines(std::string_view text) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t length = std::min(text.find('\n'), text.size());
    if (number > kMostFileLines) return Error{format("it has more than {} lines", kMostFileLines), kCheckFile};
    if (length > kLongestFileLine)
      return Error{format("line {} is longer than {} MiB", number, kLongestFileLine >> 20U), kCheckFile};
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return Done{};
}

Result<std::string> read_text(const std::string& path) {
  auto content = read_bytes(path);
  if (!content) return content;
  if (const auto order = detect_utf16(*content)) content = from_utf16(*content, *order);
  if (!content) return content;
  std::string text = with_plain_lines(*content);
  if (const auto fits = check_lines(text); !fits) return fits.error();
  const auto nul = std::find(text.begin(), text.end(), '\0');
  if (nul == text.end()) return text;
  return Error{format("it is not text: line {} has a NUL byte", std::count(text.begin(), nul, '\n') + 1), kSaveAsText};
}

}  // namespace

Result<std::string> read_text_file(const std::string& path, std::string_view what) {
  auto text = read_text(path);
  if (!text) return located(format("cannot read {} {}", what, quote(path)), text.error());
  return text;
}

std::size_t blank_length(std::string_view text) {
  static constexpr std::array<std::string_view, 12> kBlanks = {
      " ", "\t", "\v", "\f", "\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200b", "\u202f", "\u3000"};
  if (text.empty() || (text[0] > ' ' && text[0] <= '~')) return 0;
  for (const auto blank : kBlanks) {
    if (text.starts_with(blank)) return blank.size();
  }
  return 0;
}

std::string place_in_file(std::string_view path, std::size_t line) { return format("{}:{}", printable(path), line); }

Error located(std::string_view place, Error error) {
  error.message = format("{}: {}", place, error.message);
  return error;
}

}  // namespace dlrun
