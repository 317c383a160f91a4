#include "sync/transfer.hpp"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "output/files.hpp"

namespace dlrun::snapshot {
namespace {

constexpr std::int64_t kPieceSize = std::int64_t{128} << 10U;
constexpr std::size_t kMostExtents = 256;
constexpr std::size_t kWidestWindow = 16;  // In pieces.
// A heartbeat waits behind the pieces that are under way, so on a slow network there are fewer.
constexpr Milliseconds kLongWait = 500;

std::vector<std::vector<Extent>> cut_into_pieces(const std::vector<Blob>& blobs) {
  std::vector<std::vector<Extent>> pieces;
  std::int64_t room = 0;
  for (const Blob& blob : blobs) {
    std::int64_t offset = 0;
    do {
      if (room == 0 || pieces.back().size() == kMostExtents) {
        pieces.emplace_back();
        room = kPieceSize;
      }
      const std::int64_t size = std::min(room, blob.size - offset);
      pieces.back().push_back({blob.digest, offset, size});
      offset += size;
      room -= size;
    } while (offset < blob.size);
  }
  return pieces;
}

Result<> download(const Store& store, std::vector<Blob> blobs, const Ask& ask) {
  std::set<std::string> seen;
  std::erase_if(blobs, [&](const Blob& blob) { return !seen.insert(blob.digest).second || store.has(blob); });
  const auto pieces = cut_into_pieces(blobs);
  std::deque<std::pair<Milliseconds, std::future<SnapshotPiece>>> under_way;
  std::size_t window = 1;
  auto blob = blobs.begin();
  std::optional<Temporary> file;
  for (std::size_t next = 0; next < pieces.size(); ++next) {
    while (under_way.size() < window && next + under_way.size() < pieces.size())
      under_way.emplace_back(monotonic_now(), ask(pieces[next + under_way.size()]));
    const SnapshotPiece piece = under_way.front().second.get();
    const bool was_slow = monotonic_now() - under_way.front().first > kLongWait;
    window = std::clamp<std::size_t>(was_slow ? window - 1 : window + 1, 1, kWidestWindow);
    under_way.pop_front();
    if (piece.error) return *piece.error;

    std::string_view rest = piece.bytes;
    for (const Extent& extent : pieces[next]) {
      if (extent.offset == 0) file.emplace(store.temporary_path(), Kind::kFile);
      file->write(rest.substr(0, extent.size));
      rest.remove_prefix(std::min<std::size_t>(extent.size, rest.size()));
      if (extent.offset + extent.size < blob->size) continue;
      const auto added = store.add(*file);
      if (!added) return added.error();
      if (added->digest != (blob++)->digest) {
        return Error{
            "a file of the snapshot has arrived damaged",
            format("remove {} beside the copies on the host that has sent it", quote(name_of(store.path(""))))};
      }
    }
  }
  return Done{};
}

Result<> download_all(const Store& store, const Blob& manifest, const Ask& ask) {
  if (auto done = download(store, {manifest}, ask); !done) return done;
  const auto parts = store.read_parts(manifest);
  if (!parts) return parts.error();
  if (auto done = download(store, *parts, ask); !done) return done;
  const auto entries = store.read_entries(manifest);
  if (!entries) return entries.error();
  std::vector<Blob> blobs;
  for (const auto& [path, entry] : *entries) {
    if (entry.is_file()) blobs.push_back(entry.content);
  }
  return download(store, std::move(blobs), ask);
}

SnapshotPiece read_piece(const Store& store, const Blob& manifest, const SnapshotWanted& request) {
  SnapshotPiece piece{request.request};
  for (const Extent& extent : request.extents) {
    const std::size_t filled = piece.bytes.size();
    const bool is_sound = extent.digest.find('/') == std::string::npos && extent.size >= 0 &&
                          extent.size <= kPieceSize - std::ssize(piece.bytes);
    if (!is_sound) return {request.request, {}, Error{"the request is for no piece of the snapshot"}};
    piece.bytes.resize(filled + extent.size);
    const Descriptor file = open_file(store.path_of({extent.digest}), O_RDONLY);
    if (pread(file.get(), piece.bytes.data() + filled, extent.size, extent.offset) == extent.size) continue;
    piece = {request.request, {}, store.forget(manifest)};
    piece.error->message += " on " + own_host_name();
    break;
  }
  return piece;
}

}  // namespace

Result<Descriptor> fetch(const Store& store, const Blob& manifest, const Ask& ask) {
  auto lock = store.lock();
  if (lock && !store.is_complete(manifest)) {
    // The node above may share this store, and need the lock before it can answer.
    lock->close();
    if (auto first = ask({}).get(); first.error) return *first.error;
    lock = store.lock();
  }
  if (!lock) return lock;
  if (auto done = store.is_complete(manifest) ? Done{} : download_all(store, manifest, ask); !done) return done.error();
  auto kept = store.keep(manifest);
  store.prune();
  return kept;
}

void Server::serve(int agent, SnapshotWanted request) {
  requests_.emplace_back(agent, std::move(request));
  if (requests_.size() == 1) serve_first();
}

void Server::serve_first() {
  background_.run([store = store_, manifest = manifest_,
                   request = std::move(requests_.front().second)] { return read_piece(store, manifest, request); },
                  [this](SnapshotPiece piece) {
                    const int agent = requests_.front().first;
                    requests_.pop_front();
                    if (!requests_.empty()) serve_first();
                    send_(agent, std::move(piece));
                  });
}

}  // namespace dlrun::snapshot
