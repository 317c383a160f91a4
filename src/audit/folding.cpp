#include "audit/folding.hpp"

#include <algorithm>
#include <cctype>

#include "audit/globs.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kShortestHexRun = 8;

std::size_t span_of(std::string_view text, std::string_view letters) {
  return std::min(text.find_first_not_of(letters), text.size());
}

// Fixed and varying pieces in turn. The first and the last are fixed, and may be empty.
std::vector<std::string_view> pieces_of(std::string_view path) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  for (std::size_t at = 0; at < path.size();) {
    const bool begins_word = at == 0 || std::isalnum(static_cast<unsigned char>(path[at - 1])) == 0;
    const std::size_t hex = begins_word ? span_of(path.substr(at), "0123456789abcdefABCDEF") : 0;
    const std::size_t length = hex >= kShortestHexRun ? hex : span_of(path.substr(at), "0123456789");
    if (length == 0) {
      ++at;
      continue;
    }
    pieces.insert(pieces.end(), {path.substr(start, at - start), path.substr(at, length)});
    start = at += length;
  }
  pieces.push_back(path.substr(start));
  return pieces;
}

std::string merge(const std::vector<std::string>& similar, bool as_glob) {
  const auto pieces = pieces_of(similar.front());
  std::vector<bool> varies(pieces.size());
  for (const auto& path : similar) {
    const auto others = pieces_of(path);
    for (std::size_t index = 1; index < std::min(pieces.size(), others.size()); index += 2)
      varies[index] = varies[index] || pieces[index] != others[index];
  }
  const char* last_name = similar.front().data() + (similar.front().rfind('/') + 1);
  std::string merged;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const bool is_wild = varies[index] || (as_glob && index % 2 == 1 && pieces[index].data() >= last_name);
    merged += is_wild ? "*" : as_glob ? quote_glob(pieces[index]) : std::string(pieces[index]);
  }
  return merged;
}

std::string_view relative_to(std::string_view path, std::string_view directory) {
  const bool is_inside = !directory.empty() && path.size() > directory.size() + 1 && path.starts_with(directory) &&
                         path[directory.size()] == '/';
  return is_inside ? path.substr(directory.size() + 1) : path;
}

}  // namespace

std::string shape_of(std::string_view path) {
  const auto pieces = pieces_of(path);
  std::string shape;
  for (std::size_t index = 0; index < pieces.size(); index += 2) shape.append(pieces[index]).push_back('\0');
  return shape;
}

std::string fold(const std::vector<std::string>& similar) { return merge(similar, false); }

std::string show_path(std::string_view path, std::string_view directory) {
  return printable(relative_to(path, directory));
}

std::string flag_for(const std::vector<std::string>& similar, std::string_view directory) {
  return flag_for_glob(merge(similar, true), directory);
}

std::string flag_for_glob(std::string_view glob, std::string_view directory) {
  std::string shown = show_path(glob, quote_glob(directory));
  if (glob.starts_with('/') && shown.find('/') == std::string::npos) shown.insert(0, "./");
  const auto parts = split(shown, '\'');
  return format("--writer-only '{}'", join({parts.begin(), parts.end()}, R"('\'')"));
}

}  // namespace dlrun
