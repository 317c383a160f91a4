#include "record/output_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <optional>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

using Kind = OutputEntry::Kind;

constexpr std::string_view kVersion = "1";
constexpr char kSeparator = '\x1f';
constexpr char kEntryEnd = '\x03';
constexpr char kEscape = '\x10';
constexpr char kShift = 0x40;
constexpr std::array<std::string_view, 6> kKinds{"out", "err", "notice", "warning", "error", "end"};

bool is_reserved(char byte) {
  return static_cast<unsigned char>(byte) < ' ' &&
         (byte == 0 || byte == kEntryStart || byte == kSeparator || byte == kEntryEnd || byte == kEscape);
}

void append_escaped(std::string& bytes, std::string_view text) {
  while (!text.empty()) {
    const std::size_t plain = std::find_if(text.begin(), text.end(), is_reserved) - text.begin();
    bytes += text.substr(0, plain);
    if (plain == text.size()) return;
    bytes.append({kEscape, static_cast<char>(text[plain] ^ kShift)});
    text.remove_prefix(plain + 1);
  }
}

std::string unescaped(std::string_view bytes) {
  std::string text;
  for (std::size_t found = 0; (found = bytes.find(kEscape)) != std::string_view::npos && found + 1 < bytes.size();) {
    text.append(bytes.substr(0, found)).push_back(static_cast<char>(bytes[found + 1] ^ kShift));
    bytes.remove_prefix(found + 2);
  }
  return text.append(bytes);
}

// `body` is what lies between an entry's start and its end.
std::optional<OutputEntry> decode_entry(std::string_view body) {
  const auto fields = split(body, kSeparator);
  if (body.find('\0') != std::string_view::npos || !parse_natural(fields[0])) return std::nullopt;
  if (fields[0] != kVersion) return OutputEntry{Kind::kOtherVersion};
  if (fields.size() != 6) return std::nullopt;
  const auto* kind = std::ranges::find(kKinds, fields[1]);
  const auto attempt = parse_in_range(fields[2], 0, INT_MAX);
  const auto rank = parse_in_range(fields[3], 0, INT_MAX);
  if (kind == kKinds.end() || !attempt || !rank) return std::nullopt;
  return OutputEntry{static_cast<Kind>(kind - kKinds.begin()), *attempt, *rank, unescaped(fields[4]),
                     unescaped(fields[5])};
}

}  // namespace

std::string encode_entry(const OutputEntry& entry) {
  std::string bytes = format("{0}{2}{1}{3}{1}{4}{1}{5}{1}", kEntryStart, kSeparator, kVersion,
                             kKinds.at(static_cast<std::size_t>(entry.kind)), entry.attempt, entry.rank);
  append_escaped(bytes, entry.label);
  bytes += kSeparator;
  append_escaped(bytes, entry.text);
  return bytes += kEntryEnd;
}

std::vector<OutputEntry> OutputLogReader::add(std::int64_t offset, std::string_view bytes) {
  if (offset > offset_) skipped_ += offset - offset_ + std::ssize(std::exchange(unfinished_, {}));
  offset_ = offset + std::ssize(bytes);
  unfinished_ += bytes;

  std::vector<OutputEntry> entries;
  std::string_view rest = unfinished_;
  while (!rest.empty()) {
    const std::string_view part = rest.substr(0, rest.find(kEntryStart, 1));
    const std::size_t end = part[0] == kEntryStart ? part.find(kEntryEnd) : std::string_view::npos;
    const bool may_go_on = part[0] == kEntryStart && part.size() == rest.size() && part.back() != '\0';
    if (end == std::string_view::npos && may_go_on) break;
    auto entry = end == std::string_view::npos ? std::nullopt : decode_entry(part.substr(1, end - 1));
    rest.remove_prefix(entry ? end + 1 : part.size());
    if (!entry) {
      skipped_ += std::ssize(part);
      continue;
    }
    if (skipped_ > 0 && counts_gaps_)
      entries.push_back({.kind = Kind::kGap, .attempt = entry->attempt, .text = std::to_string(skipped_)});
    skipped_ = 0;
    counts_gaps_ = true;
    entries.push_back(std::move(*entry));
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return entries;
}

LogPiece read_log_piece(int file, std::int64_t offset, std::int64_t end) {
  LogPiece piece{std::clamp<std::int64_t>(lseek(file, offset, SEEK_DATA), offset, end)};
  piece.bytes.resize(std::min(end - piece.offset, kLargestLogPiece));
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file, piece.bytes.data(), piece.bytes.size(), piece.offset));
  piece.bytes.resize(std::max<ssize_t>(count, 0));
  return piece;
}

bool has_end_entry(const std::string& path) {
  constexpr std::int64_t kLongestEnd = 64;
  const Descriptor file = open_file(path, O_RDONLY);
  if (!file) return false;
  const std::int64_t size = lseek(file.get(), 0, SEEK_END);
  const LogPiece last = read_log_piece(file.get(), std::max<std::int64_t>(size - kLongestEnd, 0), size);
  const auto entries = OutputLogReader(false).add(0, last.bytes);
  return !entries.empty() && entries.back().kind == Kind::kEnd;
}

}  // namespace dlrun
