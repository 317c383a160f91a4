#include "agent/python_lines.hpp"

#include <climits>

namespace dlrun {
namespace {

class Table {
 public:
  explicit Table(std::string_view bytes) : rest_(bytes) {}

  bool has_more() const { return !rest_.empty(); }

  std::uint8_t take() {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return byte;
  }

  int take_signed() { return (take() ^ 128) - 128; }

  // Six bits a byte, lowest first, with the sign in the lowest of all.
  std::int64_t take_varint() {
    std::int64_t value = 0;
    for (int shift = 0; shift < 36; shift += 6) {
      const std::int64_t byte = take();
      value |= (byte & 63) << shift;
      if ((byte & 64) == 0) break;
    }
    return (value & 1) != 0 ? -(value >> 1) : value >> 1;
  }

  // Only the first byte of an entry has its top bit set.
  void skip_to_entry() {
    while (has_more() && static_cast<std::uint8_t>(rest_.front()) < 128) take();
  }

 private:
  std::string_view rest_;
};

// Until 3.9: pairs of steps, in bytes and in lines, to the start of the next line.
std::int64_t follow_starts(Table table, std::int64_t line, std::int64_t offset) {
  while (table.has_more() && (offset -= table.take()) >= 0) line += table.take_signed();
  return line;
}

// 3.10: pairs of a range's length and the step to its line.
std::int64_t follow_ranges(Table table, std::int64_t line, std::int64_t offset) {
  constexpr int kNoLine = -128;
  while (table.has_more()) {
    offset -= table.take();
    const int step = table.take_signed();
    if (step != kNoLine) line += step;
    if (offset < 0) return step == kNoLine ? 0 : line;
  }
  return 0;
}

// From 3.11: each entry begins with a byte that holds its form and the number of instructions that it covers.
std::int64_t follow_locations(Table table, std::int64_t line, std::int64_t offset) {
  enum Form { kSameLine = 10, kTwoLinesOn = 12, kNoColumns = 13, kLong = 14, kNoLine = 15 };
  while (table.has_more()) {
    const int head = table.take();
    const int form = head >> 3 & 15;
    if (form >= kSameLine && form <= kTwoLinesOn) line += form - kSameLine;
    if (form == kNoColumns || form == kLong) line += table.take_varint();
    offset -= std::int64_t{2} * ((head & 7) + 1);
    if (offset < 0) return form == kNoLine ? 0 : line;
    table.skip_to_entry();
  }
  return 0;
}

}  // namespace

int find_python_line(int minor, std::string_view table, int first_line, std::int64_t offset) {
  const auto follow = minor < 10 ? follow_starts : minor == 10 ? follow_ranges : follow_locations;
  const std::int64_t line = offset < 0 ? first_line : follow(Table(table), first_line, offset);
  return line > 0 && line <= INT_MAX ? static_cast<int>(line) : 0;
}

}  // namespace dlrun
