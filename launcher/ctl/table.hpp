#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace dlrun {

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
