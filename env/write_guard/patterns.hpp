// The patterns of --writer-only. A pattern that matches a folder matches all that is in it.
//
// One that begins with a slash is matched against the whole path. Any other is matched against each name in the path.
// `*`, `?` and `[a-z]` stay within a name, `**` does not, `/**/` also matches `/`, and a backslash quotes.
#pragma once

#include <string_view>

namespace dlrun::guard {

// Whether the path is the folder or lies in it. The root folder is written as the empty string.
inline bool is_within(std::string_view path, std::string_view folder) {
  return path.size() >= folder.size() && std::string_view(path.data(), folder.size()) == folder &&
         (path.size() == folder.size() || path[folder.size()] == '/');
}

namespace matching {

// Consumes `[...]`. A bracket that is never closed stands for itself.
inline bool take_class(std::string_view& pattern, unsigned char letter) {
  const bool negated = pattern.size() > 1 && (pattern[1] == '!' || pattern[1] == '^');
  const std::size_t first = negated ? 2 : 1;
  const std::size_t end = pattern.find(']', first + 1);
  if (end == std::string_view::npos) {
    pattern.remove_prefix(1);
    return letter == '[';
  }
  bool found = false;
  for (std::size_t at = first; at < end; ++at) {
    const auto lowest = static_cast<unsigned char>(pattern[at]);
    if (at + 2 < end && pattern[at + 1] == '-') at += 2;
    found |= lowest <= letter && letter <= static_cast<unsigned char>(pattern[at]);
  }
  pattern.remove_prefix(end + 1);
  return found != negated && letter != '/';
}

inline bool take_letter(std::string_view& pattern, char letter) {
  if (pattern[0] == '[') return take_class(pattern, static_cast<unsigned char>(letter));
  const bool any = pattern[0] == '?';
  if (pattern[0] == '\\' && pattern.size() > 1) pattern.remove_prefix(1);
  const bool same = any ? letter != '/' : pattern[0] == letter;
  pattern.remove_prefix(1);
  return same;
}

// Where to go on if the stars before `pattern` have to take more of the text.
struct Retry {
  std::string_view pattern, text;
  bool takes_folders = false;  // `/**/`.
};

// Only the latest `*` and the latest `**` are ever widened, so no pattern takes exponential time.
inline bool covers(std::string_view pattern, std::string_view text) {
  const char* const start = pattern.data();
  Retry narrow, wide;
  for (;;) {
    if (pattern.empty()) {
      if (text.empty() || text[0] == '/') return true;
    } else if (pattern.size() > 1 && pattern[0] == '*' && pattern[1] == '*') {
      const bool follows_slash = pattern.data() != start && pattern.data()[-1] == '/';
      while (!pattern.empty() && pattern[0] == '*') pattern.remove_prefix(1);
      const bool takes_folders = follows_slash && !pattern.empty() && pattern[0] == '/';
      if (takes_folders) pattern.remove_prefix(1);
      wide = {pattern, text, takes_folders};
      narrow = {};
      continue;
    } else if (pattern[0] == '*') {
      pattern.remove_prefix(1);
      narrow = {pattern, text};
      continue;
    } else if (!text.empty() && take_letter(pattern, text[0])) {
      text.remove_prefix(1);
      continue;
    }
    Retry& retry = narrow.text.empty() || narrow.text[0] == '/' ? wide : narrow;
    const std::size_t last = retry.takes_folders ? retry.text.find('/') : 0;
    if (last >= retry.text.size()) return false;
    retry.text.remove_prefix(last + 1);
    pattern = retry.pattern;
    text = retry.text;
  }
}

}  // namespace matching

// The path is absolute and normal. `runs` must not match everything just because the job was started in /runs/a.
inline bool matches(std::string_view pattern, std::string_view path, std::string_view working_directory) {
  if (pattern.empty()) return false;
  if (pattern[0] == '/') return matching::covers(pattern, path);
  for (std::size_t start = 1; start < path.size();) {
    std::size_t end = path.find('/', start);
    if (end == std::string_view::npos) end = path.size();
    if (!is_within(working_directory, {path.data(), end}) &&
        matching::covers(pattern, {path.data() + start, end - start})) {
      return true;
    }
    start = end + 1;
  }
  return false;
}

}  // namespace dlrun::guard
