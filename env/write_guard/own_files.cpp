#include "write_guard/own_files.hpp"

#include <atomic>

#include "write_guard/contract.hpp"
#include "write_guard/filter.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/settings.hpp"

namespace dlrun::guard {
namespace {

enum class Stamp : std::uint8_t { kAsSource, kUntouched, kStandIn };

constexpr long kFirstStandInTime = 999'000'000;

// The nanoseconds of a stand-in's time tell which file it stands for. An inode's number alone is soon used again.
long stand_in_time(const char* original) {
  struct statx status {};
  if (kernel(SYS_statx, AT_FDCWD, original, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status) != 0) return 0;
  const auto birth = (status.stx_mask & STATX_BTIME) != 0 ? status.stx_btime.tv_nsec : 0;
  return kFirstStandInTime + static_cast<long>((status.stx_ino * 31 + birth) % 999'983);
}

int announce(Place& place) {
  if (place.own().size() == 0) return ENAMETOOLONG;
  for (std::string_view rest = place.shared().view(); !rest.empty();) filter::add_name(take_until(rest, '/'));
  return make_parents(place.own());
}

// The nanoseconds of an untouched copy's time tell which state of the writer's file it holds.
timespec untouched_time(const struct stat& source) {
  const auto state = source.st_ino * 31 + static_cast<unsigned long>(source.st_size) * 1'000'003 +
                     static_cast<unsigned long>(source.st_ctim.tv_sec + source.st_ctim.tv_nsec);
  return {kUntouchedTime, static_cast<long>(state % 999'999'999 + 1)};
}

int fill(const char* from, const char* to, Stamp stamp) {
  const OpenFile source(from, O_RDONLY | O_NONBLOCK);
  if (source.error() != 0) return source.error();
  struct stat status {};
  kernel(SYS_fstat, source.number(), &status);
  if (!S_ISREG(status.st_mode)) return EXDEV;
  if (stamp == Stamp::kStandIn && (status.st_mtim.tv_nsec = stand_in_time(from)) == 0 && status_of(from).st_mode == 0)
    return ENOENT;
  const OpenFile target(to, O_WRONLY | O_CREAT | O_TRUNC, (status.st_mode & 0777) | 0600);
  if (target.error() != 0) return target.error();

  for (long copied = 1; copied != 0;) {
    copied = kernel(SYS_sendfile, target.number(), source.number(), nullptr, 1L << 30);
    if (copied < 0 && copied != -EINTR) return error_of(copied);
  }
  // The caller may have synced the source before it moved it.
  if (stamp == Stamp::kAsSource && kernel(SYS_fsync, target.number()) == -EIO) return EIO;
  const timespec times[] = {status.st_atim, stamp == Stamp::kUntouched ? untouched_time(status) : status.st_mtim};
  kernel(SYS_utimensat, target.number(), nullptr, times, 0);
  return 0;
}

int copy_through(Path& temporary, const char* from, const char* to, Stamp stamp, bool replace) {
  static constinit std::atomic<unsigned long> copies{};
  temporary.assign(to);
  temporary.go_up();
  if (!temporary.append("/.dlrun-copy-") || !temporary.append_number(settings().rank) || !temporary.append("-") ||
      !temporary.append_number(static_cast<unsigned long>(kernel(SYS_getpid))) || !temporary.append("-") ||
      !temporary.append_number(++copies)) {
    return ENAMETOOLONG;
  }
  int error = fill(from, temporary.c_str(), stamp);
  if (error == 0) {
    if (!replace) error = error_of(kernel(SYS_linkat, AT_FDCWD, temporary.c_str(), AT_FDCWD, to, 0));
    const bool lacks_links = error != 0 && error != EEXIST;
    if (replace || lacks_links) error = error_of(kernel(SYS_renameat2, AT_FDCWD, temporary.c_str(), AT_FDCWD, to, 0));
  }
  kernel(SYS_unlinkat, AT_FDCWD, temporary.c_str(), 0);
  return error;
}

int copy_writers_file(Place& place, const struct stat& source) {
  const struct stat copy = status_of(place.own().c_str());
  if (copy.st_mode == 0) {
    const int error =
        copy_through(place.spare(), place.shared().c_str(), place.own().c_str(), Stamp::kUntouched, false);
    return error == EEXIST ? 0 : error;
  }
  if (!is_untouched_copy(copy) || copy.st_mtim.tv_nsec == untouched_time(source).tv_nsec) return 0;
  // In place, since the rank may still have it open.
  return fill(place.shared().c_str(), place.own().c_str(), Stamp::kUntouched);
}

}  // namespace

int make_parents(Path& path) {
  const std::size_t size = path.size();
  const std::size_t slash = path.view().rfind('/');
  if (slash == 0) return 0;
  path.resize(slash);
  int error = error_of(kernel(SYS_mkdirat, AT_FDCWD, path.c_str(), 0777));
  if (error == ENOENT && (error = make_parents(path)) == 0) {
    error = error_of(kernel(SYS_mkdirat, AT_FDCWD, path.c_str(), 0777));
  }
  path.data()[slash] = '/';
  path.resize(size);
  return error == EEXIST ? 0 : error;
}

void drop_untouched_copy(Place& place) {
  if (is_untouched_copy(status_of(place.own().c_str()))) kernel(SYS_unlinkat, AT_FDCWD, place.own().c_str(), 0);
}

int make_room(Place& place) {
  drop_untouched_copy(place);
  return announce(place);
}

int prepare_to_open(Place& place, int flags) {
  if (place.has_own()) return 0;
  const bool creates = (flags & O_CREAT) != 0;
  if (creates && (flags & O_EXCL) != 0) return make_room(place);

  const struct stat source = status_of(place.shared().c_str());
  if (source.st_mode == 0 && !creates) return ENOENT;
  if (const int error = announce(place)) return error;
  if ((flags & O_TRUNC) != 0) return creates ? 0 : OpenFile(place.own().c_str(), O_WRONLY | O_CREAT, 0666).error();

  const int error = source.st_mode == 0 ? ENOENT : copy_writers_file(place, source);
  if (error != ENOENT || !creates) return error;
  if (is_untouched_copy(status_of(place.own().c_str()))) kernel(SYS_truncate, place.own().c_str(), 0L);
  return 0;
}

int copy_file(const char* from, const char* to, Path& temporary, bool replace) {
  return copy_through(temporary, from, to, Stamp::kAsSource, replace);
}

int copy_link(const char* from, const char* to, Path& target) {
  const long size = kernel(SYS_readlinkat, AT_FDCWD, from, target.data(), PATH_MAX - 1L);
  if (size < 0) return error_of(size);
  target.resize(static_cast<std::size_t>(size));
  kernel(SYS_unlinkat, AT_FDCWD, to, 0);
  return error_of(kernel(SYS_symlinkat, target.c_str(), AT_FDCWD, to));
}

int make_stand_in(const char* from, const char* to, Path& temporary) {
  return copy_through(temporary, from, to, Stamp::kStandIn, true);
}

bool may_be_stand_in(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_mtim.tv_nsec >= kFirstStandInTime;
}

bool stands_in_for(const struct stat& status, const char* original) {
  return may_be_stand_in(status) && status.st_mtim.tv_nsec == stand_in_time(original);
}

}  // namespace dlrun::guard
