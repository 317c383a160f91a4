#include "output/memo.hpp"

#include <fcntl.h>

#include <cerrno>

#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

std::string memo_path(const std::string& root, const MemoKey& key) {
  return own_path(root, "once/" + digest_of(key.name + '\0' + key.host));
}

}  // namespace

std::optional<Payload> recall(const std::string& root, const MemoKey& key) {
  constexpr std::size_t kLargestMemo = std::size_t{64} << 20U;
  const std::string path = memo_path(root, key);
  refresh_folder(parent_of(path));
  std::string content;
  if (read_file(path, kLargestMemo, content) != 0) return std::nullopt;
  const auto line_end = content.find('\n');
  if (line_end == std::string::npos) return std::nullopt;
  const auto header = decode_memo_header(std::string_view(content).substr(0, line_end));
  content.erase(0, line_end + 1);
  if (!header || header->key != digest_of(key.key) || header->size != std::ssize(content)) return std::nullopt;
  // After a power loss a file can have its full size and yet hold zeros.
  if (!header->hash.empty() && header->hash != digest_of(content)) return std::nullopt;
  return Payload{header->format, std::move(content)};
}

Result<> forget(const std::string& root, const MemoKey& key) {
  const std::string path = memo_path(root, key);
  refresh_folder(parent_of(path));
  int failure = remove_file(path);
  if (failure == 0) failure = sync_folder(parent_of(path));
  if (failure != 0 && failure != ENOENT) return file_error("remove", path, failure);
  return Done{};
}

Result<> remember(const std::string& root, const MemoKey& key, const Payload& result) {
  const std::string path = memo_path(root, key);
  if (auto made = make_folders(parent_of(path)); !made) return made;
  const std::string content =
      encode_memo_header({digest_of(key.key), result.format, std::ssize(result.data), digest_of(result.data)}) +
      result.data;

  // Always a new file, so that two writers cannot mix their bytes.
  constexpr int kMostRounds = 16;
  int failure = EEXIST;
  for (int round = 0; failure == EEXIST && round < kMostRounds; ++round) {
    failure = remove_file(path);
    if (failure == 0) failure = write_file(path, O_CREAT | O_EXCL, content, Durable::kYes);
  }
  if (failure == 0) failure = sync_folder(parent_of(path));
  if (failure != 0) return file_error("write", path, failure);
  return Done{};
}

}  // namespace dlrun
