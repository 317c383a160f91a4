#include "output/claim_files.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

std::optional<std::int64_t> number_of(std::string_view name) {
  constexpr std::size_t kMostDigits = 18;
  return name.starts_with('0') || name.size() > kMostDigits ? std::nullopt : parse_natural(name);
}

}  // namespace

std::string claim_folder(const std::string& root) { return own_path(root, "claims"); }

std::string claim_path(const std::string& folder, std::int64_t number) { return format("{}/{}", folder, number); }

Result<ClaimFiles> read_claims(const std::string& folder) {
  constexpr std::size_t kLargestClaim = 65536;
  std::vector<std::string> names;
  if (const int failure = list_folder(folder, names); failure != 0 && !is_gone(failure)) {
    return file_error("list", folder, failure);
  }
  ClaimFiles claims;
  for (const auto& name : names) {
    const auto number = number_of(name);
    if (!number) continue;
    const std::string path = claim_path(folder, *number);
    std::string content;
    const int failure = read_file(path, kLargestClaim, content);
    if (failure != 0 && !is_gone(failure)) return file_error("read", path, failure);
    if (failure == 0) claims.emplace(*number, std::move(content));
  }
  return claims;
}

void remove_older_claims(const std::string& folder, std::int64_t number) {
  for (const auto& name : list_directory(folder)) {
    if (number_of(name).value_or(number) < number || name.starts_with(kProbePrefix)) {
      remove_file(resolve_path(folder, name));
    }
  }
}

Lock test_lock(const std::string& path) {
  const Descriptor file = open_file(path, O_RDONLY);
  if (!file) return Lock::kUnknown;
  // Shared, so that two who look do not take each other for the owner.
  if (flock(file.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK ? Lock::kHeld : Lock::kUnknown;
  flock(file.get(), LOCK_UN);  // Closing is not enough if another thread has just forked.
  return Lock::kFree;
}

std::string boot_id() { return std::string(trim(read_small_file("/proc/sys/kernel/random/boot_id").value_or(""))); }

}  // namespace dlrun
