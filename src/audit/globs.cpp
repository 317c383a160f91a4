#include "audit/globs.hpp"

#include <optional>

#include "base/text.hpp"

namespace dlrun {
namespace {

// Absent if it has a wildcard.
std::optional<std::string> literal_of(std::string_view name) {
  std::string literal;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (name[at] == '*' || name[at] == '?' || name[at] == '[') return std::nullopt;
    if (name[at] == '\\' && at + 1 < name.size()) ++at;
    literal += name[at];
  }
  return literal;
}

void go_up(std::string& path) { path.erase(path.empty() ? 0 : path.rfind('/')); }

void go_down(std::string& path, std::string_view name, const FollowLinks& follow) {
  path = follow(path.append("/").append(name));
  if (path == "/") path.clear();
}

}  // namespace

std::string quote_glob(std::string_view text) {
  std::string quoted;
  for (const char letter : text) {
    if (letter == '*' || letter == '?' || letter == '[' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted;
}

std::string anchor_glob(std::string_view typed, std::string_view directory, std::string_view output_directory) {
  if (typed.starts_with(kOutputPlaceholder))
    return quote_glob(output_directory).append(typed.substr(kOutputPlaceholder.size()));
  const bool is_name = typed.find('/') == std::string_view::npos && typed != "." && typed != "..";
  return is_name || typed.starts_with('/') ? std::string(typed) : quote_glob(directory).append("/").append(typed);
}

std::vector<std::string> resolve_glob(std::string_view anchored, const FollowLinks& follow) {
  if (!anchored.starts_with('/')) return {std::string(anchored)};
  std::string real;
  std::string link;  // `real`, before its last name was followed.
  std::string wild;
  for (const std::string_view name : split(anchored, '/')) {
    const auto literal = literal_of(name);
    if (name.empty() || literal == ".") continue;
    if (literal == "..") {
      go_up(wild.empty() ? real : wild);
      link = real;
    } else if (literal && wild.empty()) {
      link = real + '/' + *literal;
      go_down(real, *literal, follow);
    } else {
      wild.append("/").append(name);
    }
  }
  if (real.empty() && wild.empty()) return {"/**"};
  if (link == real || !wild.empty()) return {quote_glob(real) + wild};
  return {quote_glob(link), quote_glob(real)};
}

std::string resolve_links(std::string_view path, const FollowLinks& follow) {
  std::string real;
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") {
      go_up(real);
    } else if (!name.empty() && name != ".") {
      go_down(real, name, follow);
    }
  }
  return real;
}

}  // namespace dlrun
