#include "audit/paths.hpp"

#include <sys/sysmacros.h>
#include <algorithm>
#include <cctype>
#include <optional>
#include "base/format.hpp"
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

namespace {

constexpr std::string_view kNetworkTypes =
    "nfs nfs4 lustre gpfs beegfs ceph cifs smb3 9p virtiofs wekafs panfs afs gfs2 ocfs2 pvfs2 orangefs dvs cvfs fuse";
constexpr std::string_view kLocalFuseTypes =
    "fuse-overlayfs squashfuse squashfuse_ll fuse2fs unionfs unionfs-fuse mergerfs lxcfs snapfuse";

bool is_among(std::string_view word, std::string_view list) {
  const auto words = split_words(list);
  return std::find(words.begin(), words.end(), word) != words.end();
}

}  // namespace

bool is_network_type(std::string_view file_system_type) {
  constexpr std::string_view kFuse = "fuse.";
  return file_system_type.starts_with(kFuse) ? !is_among(file_system_type.substr(kFuse.size()), kLocalFuseTypes)
                                             : is_among(file_system_type, kNetworkTypes);
}

// FNV-1a, which is the same in every build.
Volume local_volume(std::string_view boot_id, std::uint64_t device) {
  Volume hash = 0xcbf29ce484222325;
  for (const char byte : format("{} {}", boot_id, device))
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash == kNetworkVolume ? 1 : hash;
}

std::map<std::uint64_t, Volume> read_volumes(std::string_view mount_info, std::string_view boot_id) {
  std::map<std::uint64_t, Volume> volumes;
  for (const std::string_view line : split(mount_info, '\n')) {
    // ID PARENT MAJOR:MINOR ROOT PLACE OPTIONS [TAGS...] - TYPE SOURCE OPTIONS
    const auto words = split_words(line);
    const auto dash = std::find(words.begin(), words.end(), "-");
    if (dash - words.begin() < 3 || words.end() - dash < 2) continue;
    const auto numbers = split(words[2], ':');
    const auto high = parse_natural(numbers.front());
    const auto low = parse_natural(numbers.back());
    if (!high || !low) continue;
    const std::uint64_t device = makedev(*high, *low);
    volumes[device] = is_network_type(dash[1]) ? kNetworkVolume : local_volume(boot_id, device);
  }
  return volumes;
}

}  // namespace dlrun
