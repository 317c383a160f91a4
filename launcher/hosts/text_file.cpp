#include "hosts/text_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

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

// `bytes` begin with a byte-order mark. Not iconv: it loads its converters at run time, and small container images
// leave them out. A path converts with the C++ library's own code, which is linked into dlrun.
Result<std::string> from_utf16(const std::string& bytes) {
  const Error damaged{"it is marked as UTF-16, but is cut short or damaged", kSaveAsText};
  if (bytes.size() % 2 != 0) return damaged;
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), bytes.size());
  if (units.front() != u'\ufeff') swab(bytes.data(), units.data(), std::ssize(bytes));
  try {
    return std::filesystem::path(units).string();
  } catch (const std::system_error&) {
    return damaged;
  }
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
    for (std::string_view line = text.substr(0, length); !line.empty();) {
      const auto character = first_character(line);
      if (!character) {
        return Error{format("line {} is not UTF-8: it has the byte {}", number, printable(line.substr(0, 1))),
                     kSaveAsText};
      }
      if (character->code == 0) {
        return Error{format("it is not text: line {} has a NUL byte", number),
                     format("{}; UTF-16 is read only with a byte-order mark", kSaveAsText)};
      }
      line.remove_prefix(character->length);
    }
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return Done{};
}

Result<std::string> read_text(const std::string& path) {
  auto content = read_bytes(path);
  if (content && (content->starts_with("\xff\xfe") || content->starts_with("\xfe\xff"))) content = from_utf16(*content);
  if (!content) return content;
  std::string text = with_plain_lines(*content);
  if (const auto fits = check_lines(text); !fits) return fits.error();
  return text;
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
