// The patterns of --writer-only.

#include "write_guard/patterns.hpp"

#include <algorithm>

#include "audit/paths.hpp"
#include "base/text.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

// The rules of patterns.hpp without its backtracking: it follows every place in the path that the pattern can reach.
bool covers_slowly(std::string_view pattern, std::string_view path) {
  std::vector<char> reached(path.size() + 1);
  reached[0] = 1;
  for (bool after_slash = false; !pattern.empty();) {
    const std::size_t stars = std::min(pattern.find_first_not_of('*'), pattern.size());
    std::string_view rest = pattern.substr(stars);
    const bool spans_folders = stars > 1 && after_slash && rest.starts_with('/');
    if (spans_folders) rest.remove_prefix(1);
    if (stars == 0) guard::matching::take_letter(rest, 'x');
    std::vector<char> next(reached.size());
    bool is_open = false;
    for (std::size_t at = 0; at < reached.size(); ++at) {
      const bool follows_slash = at > 0 && path[at - 1] == '/';
      is_open = reached[at] != 0 || (is_open && (stars > 1 || !follows_slash));
      std::string_view letter = pattern;
      if (stars > 0) {
        next[at] = is_open && (!spans_folders || follows_slash) ? 1 : 0;
      } else if (reached[at] != 0 && at < path.size() && guard::matching::take_letter(letter, path[at])) {
        next[at + 1] = 1;
      }
    }
    after_slash = spans_folders || pattern.substr(0, pattern.size() - rest.size()).ends_with('/');
    pattern = rest;
    reached = std::move(next);
  }
  for (std::size_t at = 0; at < path.size(); ++at) {
    if (reached[at] != 0 && path[at] == '/') return true;
  }
  return reached.back() != 0;
}

// A pattern as it is typed, a newline, and a path.
bool run_pattern(std::string_view input) {
  const auto lines = split(input.substr(0, 512), '\n');
  const auto no_links = [](const std::string& path) { return path; };
  const std::string path = resolve_links(lines.back(), no_links);
  if (path.empty()) return false;
  DLRUN_EXPECT(guard::matches(quote_glob(path), path, "/work") &&
               !guard::matches(quote_glob(path), path + "x", "/work"));
  bool matched = false;
  for (const auto& pattern : resolve_glob(anchor_glob(lines[0], "/work", "/o[u]t"), no_links)) {
    DLRUN_EXPECT(resolve_glob(pattern, no_links) == Strings{pattern});
    const bool matches = guard::matches(pattern, path, "/work");
    if (pattern.starts_with('/')) DLRUN_EXPECT(matches == covers_slowly(pattern, path));
    if (matches) DLRUN_EXPECT(guard::matches(pattern, path + "/inside", "/work"));
    matched |= matches;
  }
  return matched;
}

}  // namespace

Targets pattern_targets() {
  return {{"pattern",
           run_pattern,
           {"*.pt\n/work/a/b.pt", "{output_dir}/**/step-[0-9]?\n/o[u]t/a/b/step-10/c", "/a*b**c*[!x]\n/aab/d/ccy",
            "../runs/./\\*/**\n/runs/*/a", "/**/a/**/*a\n/a/a/b/aa"}}};
}

}  // namespace dlrun::fuzz
