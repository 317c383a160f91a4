#include "hosts/host_list.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_entry.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kDigits = "0123456789";

struct Range {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::size_t width = 0;  // Of the low bound as written: 08-11 is padded and 8-011 is not.
};

// The "n[1-2,5]" of "r[1-2]n[1-2,5]-ib".
struct Group {
  std::string_view prefix;
  std::vector<Range> ranges;
  std::int64_t count = 0;
};

struct Pattern {
  std::vector<Group> groups;
  std::string_view suffix;
  std::int64_t count = 1;
};

std::string padded(std::int64_t number, std::size_t width) { return format("{:0{}}", number, width); }

Error malformed(std::string cause) { return {std::move(cause), "write ranges as in n[1-4], n[01-16] or n[1,3,8-11]"}; }

Error too_many() { return {format("it names more than {} hosts", kMaxHosts), "check the bounds of its ranges"}; }

Result<Group> parse_group(std::string_view prefix, std::string_view body) {
  Group group{.prefix = prefix};
  for (const auto field : split(body, ',')) {
    const auto dash = field.find('-');
    const auto low_text = field.substr(0, dash);
    const auto low = parse_natural(low_text);
    const auto high = dash == std::string_view::npos ? low : parse_natural(field.substr(dash + 1));
    if (!low || !high) return malformed(format("{} is neither a number nor a range", quote(field)));
    if (*low > *high) return malformed(format("the range {} runs backwards", quote(field)));
    if (*high - *low >= kMaxHosts - group.count) return too_many();
    group.count += *high - *low + 1;
    group.ranges.push_back({*low, *high, low_text.size()});
  }
  return group;
}

std::size_t longest_name(const Pattern& pattern) {
  std::size_t length = pattern.suffix.size();
  for (const auto& group : pattern.groups) {
    std::size_t digits = 0;
    for (const auto& range : group.ranges) digits = std::max(digits, padded(range.high, range.width).size());
    length += group.prefix.size() + digits;
  }
  return length;
}

Result<Pattern> parse_pattern(std::string_view item) {
  Pattern pattern;
  for (auto open = item.find_first_of("[]"); open != std::string_view::npos; open = item.find_first_of("[]")) {
    if (item[open] == ']') return malformed("a ']' has no '['");
    const auto close = item.find_first_of("[]", open + 1);
    if (close == std::string_view::npos || item[close] == '[') return malformed("a '[' is not closed");
    auto group = parse_group(item.substr(0, open), item.substr(open + 1, close - open - 1));
    if (!group) return group.error();
    pattern.count *= group->count;
    if (pattern.count > kMaxHosts) return too_many();
    pattern.groups.push_back(std::move(*group));
    item.remove_prefix(close + 1);
  }
  pattern.suffix = item;
  if (longest_name(pattern) > kMaxHostNameLength) {
    return Error{format("a name is longer than {} characters", kMaxHostNameLength), "put a comma between two names"};
  }
  return pattern;
}

std::vector<std::string> spell_out(const Group& group) {
  std::vector<std::string> pieces;
  for (const auto& range : group.ranges) {
    for (std::int64_t step = 0; step <= range.high - range.low; ++step) {
      pieces.push_back(std::string(group.prefix) + padded(range.low + step, range.width));
    }
  }
  return pieces;
}

// Slurm does not count like an odometer: the last group turns fastest, but the others then follow from left to right.
// Node ranks come from this order, so it has to be the same.
void append_names(const Pattern& pattern, std::vector<std::string>& names) {
  std::vector<std::vector<std::string>> groups;
  groups.reserve(pattern.groups.size());
  for (const auto& group : pattern.groups) groups.push_back(spell_out(group));
  if (groups.empty()) groups.push_back({""});
  const std::vector<std::string> fastest = std::move(groups.back());
  groups.pop_back();

  for (std::size_t turn = 0; turn < static_cast<std::size_t>(pattern.count) / fastest.size(); ++turn) {
    std::string stem;
    std::size_t rest = turn;
    for (const auto& pieces : groups) {
      stem += pieces[rest % pieces.size()];
      rest /= pieces.size();
    }
    for (const auto& piece : fastest) names.push_back(format("{}{}{}", stem, piece, pattern.suffix));
  }
}

Result<std::vector<Pattern>> parse_patterns(std::string_view text) {
  std::vector<Pattern> patterns;
  std::int64_t count = 0;
  for (const auto item : split_host_list(text)) {
    auto pattern = parse_pattern(item);
    if (!pattern) return pattern.error();
    count += pattern->count;
    if (count > kMaxHosts) return too_many();
    patterns.push_back(std::move(*pattern));
  }
  return patterns;
}

// Neighbouring names that differ only in their final number. Without ranges it is one name that has no such number.
struct Run {
  std::string_view stem;
  std::vector<Range> ranges;
};

void extend(std::vector<Run>& runs, std::string_view name) {
  const auto digits = name.substr(name.find_last_not_of(kDigits) + 1);  // npos + 1 is 0.
  const auto number = parse_natural(digits);
  if (!number) {
    runs.push_back({.stem = name});
    return;
  }
  const auto stem = name.substr(0, name.size() - digits.size());
  if (runs.empty() || runs.back().ranges.empty() || runs.back().stem != stem) runs.push_back({.stem = stem});
  auto& ranges = runs.back().ranges;
  if (!ranges.empty() && ranges.back().high == *number - 1 && padded(*number, ranges.back().width) == digits) {
    ranges.back().high = *number;
  } else {
    ranges.push_back({*number, *number, digits.size()});
  }
}

std::string describe(const Run& run) {
  std::vector<std::string> fields;
  for (const auto& [low, high, width] : run.ranges) {
    fields.push_back(low == high ? padded(low, width) : format("{}-{}", padded(low, width), padded(high, width)));
  }
  const std::string body = join(fields, ",");
  const bool single = body.find_first_not_of(kDigits) == std::string::npos;
  return single ? format("{}{}", run.stem, body) : format("{}[{}]", run.stem, body);
}

}  // namespace

std::vector<std::string_view> split_host_list(std::string_view text) {
  constexpr std::string_view kSeparators = ", \t\r\n";
  std::vector<std::string_view> items;
  for (std::size_t start = 0, end = 0; start < text.size(); start = ++end) {
    for (bool bracketed = false; end < text.size(); ++end) {
      if (text[end] == '[' || text[end] == ']') bracketed = text[end] == '[';
      if (!bracketed && kSeparators.find(text[end]) != std::string_view::npos) break;
    }
    if (end > start) items.push_back(text.substr(start, end - start));
  }
  return items;
}

Result<std::vector<std::string>> expand_host_list(std::string_view text) {
  const auto patterns = parse_patterns(text);
  if (!patterns) {
    return Error{format("bad host list {}: {}", quote(text), patterns.error().message), patterns.error().hint};
  }
  std::vector<std::string> names;
  for (const auto& pattern : *patterns) append_names(pattern, names);
  return names;
}

std::string compress_host_list(const std::vector<std::string>& names) {
  std::vector<Run> runs;
  for (const auto& name : names) extend(runs, name);
  std::vector<std::string> items;
  items.reserve(runs.size());
  for (const auto& run : runs) items.push_back(describe(run));
  return join(items, ",");
}

}  // namespace dlrun
