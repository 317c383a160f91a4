// Listing a folder: first the rank's own entries, then those of everyone's that they do not hide. In that order,
// nothing that the writer does meanwhile can make an entry appear twice or not at all.
#include <dirent.h>

#include "write_guard/contract.hpp"
#include "write_guard/look.hpp"

namespace dlrun::guard {
namespace {

struct Listing {
  std::atomic<DIR*> stream;  // The one that the program holds. It is one of the next two.
  DIR* own;                  // Either is null if there is no such folder.
  DIR* shared;
  bool past_own;

  DIR* other() const { return stream == own ? shared : own; }
};

constexpr int kMostListings = 1024;
constinit Listing listings[kMostListings]{};
constinit std::atomic<int> listings_ever_used{};

Listing* listing_of(DIR* stream) {
  for (int index = 0; stream != nullptr && index < listings_ever_used; ++index) {
    if (listings[index].stream == stream) return &listings[index];
  }
  return nullptr;
}

Listing* take_listing(DIR* stream) {
  for (int index = 0; index < kMostListings; ++index) {
    DIR* none = nullptr;
    if (!listings[index].stream.compare_exchange_strong(none, stream)) continue;
    for (int used = listings_ever_used; used <= index && !listings_ever_used.compare_exchange_weak(used, index + 1);) {
    }
    return &listings[index];
  }
  return nullptr;
}

bool is_own_entry(DIR* stream, const char* name) {
  return !is_dots(name) && filter::may_have_name(name) && Place(dirfd(stream), name, Links::kKeep).has_own();
}

DIR* merge(DIR* stream);

}  // namespace

DLRUN_WRAP(DIR*, opendir, const char* path) {
  return merge(look(AT_FDCWD, path, Links::kFollow, [](const char* at) { return next_opendir(at); }));
}

DLRUN_WRAP(DIR*, fdopendir, int directory) { return merge(next_fdopendir(directory)); }

DLRUN_WRAP(dirent*, readdir, DIR* stream) {
  Listing* listing = listing_of(stream);
  if (listing == nullptr) return next_readdir(stream);
  dirent* entry = nullptr;
  while (listing->own != nullptr && !listing->past_own && (entry = next_readdir(listing->own)) != nullptr) {
    replace_mark(entry->d_name, kHiddenEventMark, kEventMark);
    if (is_own_entry(stream, entry->d_name) || (listing->shared == nullptr && is_dots(entry->d_name))) return entry;
  }
  listing->past_own = true;
  while (listing->shared != nullptr && (entry = next_readdir(listing->shared)) != nullptr) {
    if (!is_own_entry(stream, entry->d_name)) return entry;
  }
  return nullptr;
}
DLRUN_ALIAS(readdir64, readdir);

DLRUN_WRAP(void, rewinddir, DIR* stream) {
  next_rewinddir(stream);
  if (Listing* listing = listing_of(stream)) {
    if (listing->other() != nullptr) next_rewinddir(listing->other());
    listing->past_own = false;
  }
}

DLRUN_WRAP(int, closedir, DIR* stream) {
  if (Listing* listing = listing_of(stream)) {
    if (listing->other() != nullptr) next_closedir(listing->other());
    listing->stream = nullptr;
  }
  return next_closedir(stream);
}

namespace {

DIR* merge(DIR* stream) {
  if (stream == nullptr || filter::is_empty()) return stream;
  Place place(dirfd(stream), ".", Links::kFollow);
  if (!place.is_known() || place.own().size() == 0 || !filter::may_have_name(last_name(place.shared().view()))) {
    return stream;
  }
  const struct stat own = status_of(place.own().c_str());
  Listing* listing = S_ISDIR(own.st_mode) ? take_listing(stream) : nullptr;
  if (listing == nullptr) return stream;

  struct stat opened {};
  kernel(SYS_fstat, dirfd(stream), &opened);
  const bool is_own = opened.st_dev == own.st_dev && opened.st_ino == own.st_ino;
  const int before = errno;
  listing->own = is_own ? stream : next_opendir(place.own().c_str());
  listing->shared = is_own ? next_opendir(place.shared().c_str()) : stream;
  listing->past_own = false;
  errno = before;
  return stream;
}

}  // namespace
}  // namespace dlrun::guard
