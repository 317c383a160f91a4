// output.log, which holds a detached job's output. docs/detach.md describes the format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

inline constexpr std::string_view kOutputLogName = "output.log";

// It begins each entry, and is nowhere else in the file. So a reader may begin at any offset.
inline constexpr char kEntryStart = '\x1e';

struct OutputEntry {
  enum class Kind : std::uint8_t {
    kOut,
    kErr,
    kNotice,  // These three are dlrun's own lines.
    kWarning,
    kError,
    kEnd,  // The text is the job's exit status.
    // These two come only from the reader.
    kGap,  // The text is the number of bytes that are missing.
    kOtherVersion,
  };

  Kind kind = Kind::kOut;
  int attempt = 0;
  int rank = 0;
  std::string label;  // What goes before each line.
  std::string text;
};

std::string encode_entry(const OutputEntry& entry);

// Finds the whole entries in pieces of a log.
class OutputLogReader {
 public:
  // Unless `is_at_start`, what comes before the first entry is no gap.
  explicit OutputLogReader(bool is_at_start) : counts_gaps_(is_at_start) {}

  // `offset` is at least offset().
  std::vector<OutputEntry> add(std::int64_t offset, std::string_view bytes);

  // Where the next piece begins.
  std::int64_t offset() const { return offset_; }

 private:
  std::string unfinished_;
  std::int64_t offset_ = 0;
  std::int64_t skipped_ = 0;
  bool counts_gaps_;
};

struct LogPiece {
  std::int64_t offset = 0;
  std::string bytes;
};

// The next bytes of the file from `offset` up to `end`. It skips a hole, and gives no bytes at the end. It may block.
LogPiece read_log_piece(int file, std::int64_t offset, std::int64_t end);

// Whether the file ends with the job's end. It may block.
bool has_end_entry(const std::string& path);

inline constexpr std::int64_t kLargestLogPiece = 256 << 10;

// What `dlrun-ctl attach` shows of the past, in bytes of the log.
inline constexpr std::int64_t kRecentOutput = 8 << 10;

}  // namespace dlrun
