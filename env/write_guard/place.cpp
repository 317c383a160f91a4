#include "write_guard/place.hpp"

#include <sys/mman.h>

#include <atomic>

#include "write_guard/contract.hpp"
#include "write_guard/filter.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/patterns.hpp"
#include "write_guard/settings.hpp"
#include "write_guard/temporaries.hpp"

namespace dlrun::guard {
namespace {

constexpr int kMostLinks = 40;  // As in the kernel.

// The buffers are too large for a signal handler's stack. A slot that a fork or a cancelled thread leaves taken is only
// lost: when all are taken, buffers are mapped.
constexpr int kSlots = 32;
constinit std::atomic<bool> slot_is_taken[kSlots]{};

bool belongs_to_kernel(std::string_view path) {
  return is_within(path, "/proc") || is_within(path, "/sys") ||
         (is_within(path, "/dev") && path != "/dev" && !is_within(path, "/dev/shm"));
}

// The length, or the error negated.
long read_link(const char* path, Path& target) {
  const long size = kernel(SYS_readlinkat, AT_FDCWD, path, target.data(), PATH_MAX - 1L);
  if (size >= 0) target.resize(static_cast<std::size_t>(size));
  return size;
}

// /proc adds a mark to the path of what has been removed. A name may also really end so.
void drop_removal_mark(int file, Path& path) {
  constexpr std::string_view kMark = " (deleted)";
  if (path.view().ends_with(kMark) && status_of(path.c_str()).st_ino != inode_of(file))
    path.resize(path.size() - kMark.size());
}

}  // namespace

bool is_untouched_copy(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_mtim.tv_sec == kUntouchedTime;
}

void replace_mark(char* text, const char* mark, const char* replacement) {
  while ((text = std::strstr(text, mark)) != nullptr) std::memcpy(text, replacement, std::strlen(mark));
}

Place::Place(int directory, const char* path, Links links) : given_(path) {
  static Buffers slots[kSlots];
  if (!settings().is_on() || path == nullptr || *path == '\0') return;
  for (int slot = 0; slot < kSlots && buffers_ == nullptr; ++slot) {
    if (!slot_is_taken[slot].exchange(true, std::memory_order_acquire)) buffers_ = &slots[slot_ = slot];
  }
  if (buffers_ == nullptr) {
    const long address =
        kernel(SYS_mmap, nullptr, sizeof(Buffers), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    if (address < 0) return;
    buffers_ = reinterpret_cast<Buffers*>(address);
  }

  shared().resize(0);
  known_ = buffers_->rest.assign(path) && (*path == '/' || start_at(directory)) && walk(links);
  own_type_ = 0;
  if (!known_ || !settings().diverts()) return;
  claimed_ = is_claimed() && !temporaries::lies_in_place(shared().view());
  if (name_own()) look_for_own();
}

Place::~Place() {
  if (slot_ >= 0) {
    slot_is_taken[slot_].store(false, std::memory_order_release);
  } else if (buffers_ != nullptr) {
    kernel(SYS_munmap, buffers_, sizeof(Buffers));
  }
}

mode_t Place::type() { return has_own() || !known_ ? own_type_ : status_of(shared().c_str()).st_mode & S_IFMT; }

bool Place::is_file_or_free() {
  const mode_t found = type();
  return known_ && (found == 0 || S_ISREG(found));
}

void Place::leave_in_place() {
  claimed_ = false;
  own_type_ = 0;
  detoured_ = true;
}

bool Place::start_at(int directory) {
  if (directory == AT_FDCWD) {
    const long size = kernel(SYS_getcwd, shared().data(), PATH_MAX);
    if (size <= 0) return false;
    shared().resize(static_cast<std::size_t>(size - 1));
  } else {
    spare().assign("/proc/thread-self/fd/");
    spare().append_number(static_cast<unsigned>(directory));
    if (read_link(spare().c_str(), shared()) <= 0) return false;
    drop_removal_mark(directory, shared());
  }
  if (shared().view()[0] != '/') return false;
  if (shared().size() == 1) shared().resize(0);
  leave_private_folder();
  return true;
}

bool Place::walk(Links links) {
  std::string_view rest = buffers_->rest.view();
  for (int followed = 0; !rest.empty();) {
    const bool has_slash = rest.find('/') != std::string_view::npos;
    const std::string_view name = take_until(rest, '/');
    if (name == "..") shared().go_up();
    if (name.empty() || is_dots(name)) continue;
    if (!shared().append("/") || !shared().append(name) || belongs_to_kernel(shared().view())) return false;
    leave_private_folder();
    if (!has_slash && links == Links::kKeep) break;

    own_type_ = 0;
    if (filter::may_have_name(name) && name_own()) look_for_own();
    detoured_ |= has_own();
    const long size = read_link(has_own() ? own().c_str() : shared().c_str(), spare());
    if (size == -EINVAL) continue;
    // Another rank may not have made a folder yet, or have taken it away already.
    if (size == -ENOENT) continue;
    if (size <= 0 || ++followed > kMostLinks) return false;

    through_claimed_link_ = settings().diverts() && is_claimed();
    shared().go_up();
    if (spare().view()[0] == '/') shared().resize(0);
    if (has_slash && (!spare().append("/") || !spare().append(rest))) return false;
    buffers_->rest.assign(spare().view());
    rest = buffers_->rest.view();
  }
  return !belongs_to_kernel(shared().view());
}

// A rank may have one of its own folders open or current, and so learn that folder's real name.
// The folders above the private one are never mapped back: a walk of the tree would not end.
void Place::leave_private_folder() {
  const std::string_view folder = settings().private_folder;
  if (folder.empty() || !is_within(shared().view(), folder)) return;
  const std::string_view path = after(shared().view(), folder.size());
  if (is_within(folder, path) || !settings().has_pattern_for(path) || settings().exempts(path)) return;
  shared().assign(path);
  detoured_ = true;
}

bool Place::name_own() {
  if (!own().assign(settings().private_folder) || !own().append(shared().view())) {
    own().resize(0);
    return false;
  }
  replace_mark(own().data() + settings().private_folder.size(), kEventMark, kHiddenEventMark);
  return true;
}

void Place::look_for_own() {
  if (!filter::may_have_name(last_name(shared().view()))) return;
  const struct stat status = status_of(own().c_str());
  if (is_untouched_copy(status)) return;
  if (stands_in_for(status, shared().c_str())) {
    kernel(SYS_unlinkat, AT_FDCWD, own().c_str(), 0);
    return;
  }
  // Such a folder is there only to hold what lies below it.
  if (S_ISDIR(status.st_mode) && (!is_claimed() || is_within(settings().private_folder, shared().view()))) return;
  own_type_ = status.st_mode & S_IFMT;
}

bool Place::is_claimed() const {
  const std::string_view path = buffers_->shared.view();
  return (through_claimed_link_ || settings().has_pattern_for(path)) && !settings().exempts(path);
}

}  // namespace dlrun::guard
