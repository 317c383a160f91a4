#include "output/verification.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/checkpoints.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/threads.hpp"
#include "output/visibility.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kHashesAtOnce = 8;
constexpr std::size_t kLargestManifest = std::size_t{1} << 30U;

struct Measured {
  std::string hash;
  std::int64_t size = 0;
  int failure = 0;
};

std::vector<Measured> measure(const std::string& folder, const Files& files) {
  std::vector<Measured> results(files.size());
  run_in_parallel(files.size(), kHashesAtOnce, [&](std::size_t index) {
    Measured& result = results[index];
    result.failure = digest_file(resolve_path(folder, files[index].path), result.hash, result.size);
  });
  return results;
}

std::string describe_failure(std::string_view shown, int failure) {
  if (failure == ENOENT || failure == ENOTDIR) return format("{} is missing", shown);
  if (failure == EISDIR || failure == EINVAL) return format("{} is not a regular file", shown);
  return format("{} cannot be read: {}", shown, error_text(failure));
}

// Empty if the file is as it should be.
std::string describe_size(const std::string& folder, const FileEntry& file) {
  struct stat status {};
  const int failure = stat(resolve_path(folder, file.path).c_str(), &status) == 0 ? 0 : errno;
  if (failure != 0 || !S_ISREG(status.st_mode)) {
    return describe_failure(quote(file.path), failure != 0 ? failure : EINVAL);
  }
  if (status.st_size == file.size) return "";
  return format("{} has {} in place of {}", quote(file.path), count_of(status.st_size, "byte"), file.size);
}

}  // namespace

ManifestReading read_manifest(const std::string& folder, int& failure) {
  std::string text;
  failure = read_file(resolve_path(folder, kManifestName), kLargestManifest, text);
  if (failure != 0) return {.problem = describe_failure(kManifestName, failure)};
  return decode_manifest(text);
}

std::vector<std::string> find_damage(const std::string& folder, const Files& files, Depth depth) {
  std::vector<std::string> damage;
  std::vector<std::string> wrong_paths;
  for (const auto& file : await_visibility(folder, files, 0)) {
    if (auto phrase = describe_size(folder, file); !phrase.empty()) {
      damage.push_back(std::move(phrase));
      wrong_paths.push_back(file.path);
    }
  }
  if (depth == Depth::kSizes) return damage;

  std::sort(wrong_paths.begin(), wrong_paths.end());
  Files hashed = files;
  std::erase_if(hashed, [&](const FileEntry& file) {
    return file.hash.empty() || std::binary_search(wrong_paths.begin(), wrong_paths.end(), file.path);
  });
  const auto results = measure(folder, hashed);
  for (std::size_t index = 0; index < hashed.size(); ++index) {
    if (results[index].failure != 0) {
      damage.push_back(describe_failure(quote(hashed[index].path), results[index].failure));
    } else if (results[index].hash != hashed[index].hash) {
      damage.push_back(format("{} does not match its checksum", quote(hashed[index].path)));
    }
  }
  return damage;
}

std::string summarise_damage(const std::vector<std::string>& damage) {
  if (damage.size() <= 1) return join(damage, "");
  return format("{}; {} damaged too", damage[0], count_of(std::ssize(damage) - 1, "more file"));
}

Result<Files> hash_files(const std::string& root, const std::string& name, Files files) {
  const std::string folder = checkpoint_path(root, name);
  auto results = measure(folder, files);
  for (std::size_t index = 0; index < files.size(); ++index) {
    FileEntry& file = files[index];
    Measured& result = results[index];
    const std::string path = resolve_path(folder, file.path);
    if (result.failure != 0) return file_error("read", path, result.failure);
    if (file.size != kAnySize && result.size != file.size) {
      return Error{format("{} has {} in place of {}", quote(path), count_of(result.size, "byte"), file.size),
                   "close a checkpoint's files before committing it, and do not change them afterwards"};
    }
    file.size = result.size;
    file.hash = std::move(result.hash);
  }
  return files;
}

Result<Manifest> check_checkpoint(const std::string& root, const std::string& name) {
  const std::string folder = checkpoint_path(root, name);
  int failure = 0;
  ManifestReading reading = read_manifest(folder, failure);
  if (is_gone(failure)) {
    refresh_folder(folder);
    reading = read_manifest(folder, failure);
  }
  if (!reading.manifest) return Error{reading.problem};
  const auto damage = find_damage(folder, reading.manifest->files, Depth::kSizes);
  if (!damage.empty()) return Error{summarise_damage(damage)};
  return std::move(*reading.manifest);
}

}  // namespace dlrun
