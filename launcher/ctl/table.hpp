#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/format.hpp"
#include "base/time.hpp"

namespace dlrun {

inline std::string rounded_span(Milliseconds span) {
  if (span < kMinute) return format("{}s", span / kSecond);
  if (span < kHour) return format("{}m{:02}s", span / kMinute, span % kMinute / kSecond);
  return format("{}h{:02}m", span / kHour, span % kHour / kMinute);
}

inline std::string rounded_size(std::int64_t bytes) {
  const std::int64_t mebibytes = bytes >> 20U;
  return mebibytes < 1024 ? format("{}M", mebibytes) : format("{}.{}G", mebibytes / 1024, mebibytes % 1024 * 10 / 1024);
}

// Rows of equal length, in aligned columns.
inline std::string as_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.at(0).size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths[column] = std::max(widths[column], row.at(column).size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t column = 0; column + 1 < widths.size(); ++column)
      text.append(row[column]).append(widths[column] + 2 - row[column].size(), ' ');
    text.append(row.back()).append("\n");
  }
  return text;
}

}  // namespace dlrun
