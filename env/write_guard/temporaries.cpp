#include "write_guard/temporaries.hpp"

#include <algorithm>

#include "write_guard/interpose.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/raw_calls.hpp"
#include "write_guard/reports.hpp"

namespace dlrun::guard::temporaries {

struct Temporary {
  std::atomic<long> process;  // 0 while the slot is free, and -1 while it is being filled.
  std::atomic<long> watched_thread;
  std::atomic<int> file;
  ino_t inode;

  Path& path() const;
};

namespace {

constexpr int kSlots = 256;
constinit Temporary slots[kSlots]{};
constinit Path paths[kSlots]{};  // Apart, so that a search touches few pages.
constinit std::atomic<int> slots_taken{};

bool has_temporary_name(std::string_view path) {
  std::string_view name = last_name(path);
  if (!name.starts_with(".tmp")) return false;
  name.remove_prefix(4);
  const std::string_view random = take_until(name, '.');
  return random.size() == 6 && std::all_of(random.begin(), random.end(), [](char letter) {
           return (letter >= '0' && letter <= '9') || ((letter | ' ') >= 'a' && (letter | ' ') <= 'z');
         });
}

// A child has a copy of the slots, or after vfork the very same.
template <class Test>
Temporary* find(Test test) {
  if (slots_taken == 0) return nullptr;
  for (Temporary& slot : slots) {
    const long process = slot.process;
    if (process > 0 && test(slot) && process == kernel(SYS_getpid)) return &slot;
  }
  return nullptr;
}

// By its random name alone, since its folder may have been renamed.
Temporary* find_named(std::string_view path) {
  if (!has_temporary_name(path)) return nullptr;
  return find([&](Temporary& slot) { return last_name(slot.path().view()) == last_name(path); });
}

Temporary* find_watched() {
  const long thread = kernel(SYS_gettid);
  return find([=](Temporary& slot) { return slot.watched_thread == thread; });
}

Temporary* take_slot() {
  for (Temporary& slot : slots) {
    if (long none = 0; !slot.process.compare_exchange_strong(none, -1)) continue;
    ++slots_taken;
    return &slot;
  }
  return nullptr;
}

void release(Temporary& slot) {
  if (slot.process.exchange(0) != 0) --slots_taken;
  end_idle_watch();
}

void note_unseen_rename(Place& from, std::string_view path) {
  from.spare().assign(path);
  Place to(AT_FDCWD, from.spare().c_str(), Links::kKeep);
  if (to.is_diverted()) report(Operation::kEscape, to);
  to.leave_in_place();
  report(Operation::kRenameAway, from);
  report(Operation::kRenameOnto, to);
}

void before_closing(int file) {
  Temporary* slot = find([=](Temporary& it) { return it.file == file; });
  if (slot == nullptr) return;
  slot->file = -1;
  Place made(AT_FDCWD, slot->path().c_str(), Links::kKeep);
  Place now(file, ".", Links::kKeep);
  // The descriptor may have been closed in another way, and be another file's by now.
  const bool is_found = made.is_known() && now.is_known() && inode_of(file) == slot->inode;
  const bool has_left = is_found && last_name(now.shared().view()) != last_name(slot->path().view());
  if (has_left) {
    note_unseen_rename(made, now.shared().view());
    release(*slot);
  } else if (slot->watched_thread == 0) {
    report(Operation::kLoseSight, made);
  } else if (is_found && made.type() == 0 && now.type() == 0) {
    release(*slot);
  }
}

}  // namespace

Path& Temporary::path() const { return paths[this - slots]; }

Temporary* expect(Place& place, int flags) {
  if ((flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL) || !has_temporary_name(place.shared().view())) return nullptr;
  Temporary* slot = take_slot();
  const bool is_watched = slot != nullptr && watch_this_thread();
  if (!is_watched && place.is_diverted()) {
    place.leave_in_place();
    make_parents(place.shared());
  }
  if (slot == nullptr) {
    report(Operation::kLoseSight, place);
    return nullptr;
  }
  slot->watched_thread = is_watched ? kernel(SYS_gettid) : 0;
  slot->file = -1;
  slot->path().assign(place.shared().view());
  slot->process = kernel(SYS_getpid);
  return slot;
}

void note_opened(Temporary* temporary, int file) {
  if (temporary == nullptr) return;
  if (file < 0) return release(*temporary);
  temporary->inode = inode_of(file);
  temporary->file = file;
}

void note_gone(Place& place) {
  if (Temporary* slot = place.is_known() ? find_named(place.shared().view()) : nullptr) release(*slot);
}

bool lies_in_place(std::string_view path) {
  const Temporary* slot = find_named(path);
  return slot != nullptr && slot->watched_thread == 0;
}

void abandon() {
  while (Temporary* slot = find_watched()) {
    Place place(AT_FDCWD, slot->path().c_str(), Links::kKeep);
    slot->watched_thread = 0;
    const bool is_stuck =
        place.has_own() && (make_parents(place.shared()) != 0 ||
                            kernel(SYS_renameat, AT_FDCWD, place.own().c_str(), AT_FDCWD, place.shared().c_str()) != 0);
    if (is_stuck || slot->file < 0) report(Operation::kLoseSight, place);
  }
}

void end_idle_watch() {
  if (is_thread_watched() && find_watched() == nullptr) stop_watching();
}

DLRUN_WRAP(int, close, int file) {
  if (file >= 0) before_closing(file);
  return next_close(file);
}

}  // namespace dlrun::guard::temporaries
