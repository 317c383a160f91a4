#include "sync/origins.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/format.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {
namespace {

// Empty where the file system keeps no time of birth, since an inode's number alone is soon another folder's.
std::string identity_of(const std::string& folder) {
  struct statx status {};
  if (statx(AT_FDCWD, folder.c_str(), 0, STATX_INO | STATX_BTIME, &status) != 0) return "";
  if ((status.stx_mask & STATX_BTIME) == 0 || status.stx_btime.tv_sec == 0) return "";
  return format("{}.{}.{}", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

// It goes into PATH and into shell commands.
std::string make_name(const std::string& folder, const std::string& salt) {
  constexpr std::size_t kLongest = 40;
  std::string name = name_of(folder).substr(0, kLongest);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return format("{}-{}", name.empty() ? "root" : name, digest_of(folder + salt).substr(0, kNameDigits));
}

std::string read_record(const std::string& copies, const std::string& key) {
  return key.empty() ? "" : read_small_file(under(under(copies, kOrigins), key)).value_or("");
}

Result<> write_record(const std::string& copy, const std::string& key, const std::string& text) {
  if (key.empty() || read_record(parent_of(copy), key) == text) return Done{};
  const std::string origins = under(parent_of(copy), kOrigins);
  make_directories(origins);
  Temporary file(Store(copy).temporary_path(), Kind::kFile);
  file.write(text);
  return file.move_to(under(origins, key));
}

}  // namespace

std::string find_copy(const std::string& copies, const std::string& folder) {
  const std::string identity = identity_of(folder);
  std::string name = read_record(copies, identity);
  if (read_record(copies, name).starts_with(identity + " ")) return under(copies, name);
  // The copy that is named after this path may have gone with a folder that was here before.
  for (std::string salt;; salt += "/") {
    name = make_name(folder, salt);
    const std::string origin = read_record(copies, name);
    if (origin.empty() || origin.substr(origin.find(' ') + 1) == folder) return under(copies, name);
  }
}

Result<> note_origin(const std::string& copy, const std::string& folder) {
  const std::string identity = identity_of(folder);
  const auto written = write_record(copy, identity, name_of(copy));
  return written ? write_record(copy, name_of(copy), format("{} {}", identity, folder)) : written;
}

}  // namespace dlrun::snapshot
