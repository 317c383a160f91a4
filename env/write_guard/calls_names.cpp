// Making, removing, renaming and linking names.
#include <cstdio>

#include "write_guard/folders.hpp"
#include "write_guard/look.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/reports.hpp"
#include "write_guard/temporaries.hpp"

namespace dlrun::guard {
namespace {

int succeed_unless(int error) { return error == 0 ? 0 : fail(error); }

// Devices, sockets and FIFOs are everyone's.
bool is_special(Place& place) {
  const mode_t type = place.type();
  return type != 0 && !S_ISREG(type) && !S_ISDIR(type) && !S_ISLNK(type);
}

// That the writer has made the name too is no failure: which of them comes first is chance.
template <class Call>
int make_name(Place& place, Operation operation, Call call) {
  if (const int error = place.is_diverted() ? make_room(place) : 0) return fail(error);
  const int result = call(place.is_diverted() ? place.own().c_str() : place.undiverted());
  if (result == 0) report(operation, place);
  return result;
}

template <class Call>
int make_directory(int directory, const char* path, mode_t mode, Call call) {
  Place place(directory, path, Links::kKeep);
  if (place.is_diverted() && !place.has_own()) {
    const mode_t type = place.type();
    if (type != 0 && !S_ISDIR(type)) return fail(EEXIST);
  }
  const int result = make_name(place, Operation::kMakeDirectory, call);
  if (result == 0 && is_temporary_folder(place, mode)) note_temporary_folder(place);
  return result;
}

template <class Call>
int make_symbolic_link(int directory, const char* path, Call call) {
  Place place(directory, path, Links::kKeep);
  if (place.is_diverted()) filter::add_link(last_name(place.shared().view()));
  return make_name(place, Operation::kWrite, call);
}

// `call` takes the old path and the new.
template <class Call>
int make_hard_link(Place&& from, Place&& to, Call call) {
  return make_name(to, Operation::kWrite, [&](const char* at) {
    if (to.is_diverted() && S_ISLNK(from.type())) filter::add_link(last_name(to.shared().view()));
    if (!to.is_diverted() || from.has_own()) return call(from.for_reading(), at);
    // Through a link of its own, the rank could change a file that is not.
    return succeed_unless(
        copy_file(from.is_known() ? from.shared().c_str() : from.undiverted(), at, to.spare(), false));
  });
}

template <class Call>
int remove_name(int directory, const char* path, Call call) {
  Place place(directory, path, Links::kKeep);
  if (is_special(place)) return call(place.undiverted());
  int result = 0;
  if (place.is_diverted() && !place.has_own()) {
    drop_untouched_copy(place);
  } else {
    result = call(place.for_reading());
  }
  if (result == 0 || errno == ENOENT) report(result == 0 ? Operation::kRemove : Operation::kMissRemove, place);
  if (result == 0) temporaries::note_gone(place);
  return result;
}

// One end at least is diverted, and the source is the rank's to move.
template <class Call>
int move_diverted(Place& from, mode_t type, Place& to, unsigned flags, Call call) {
  if (to.is_diverted()) {
    if (const int error = make_room(to)) return fail(error);
    if (S_ISLNK(type)) filter::add_link(last_name(to.shared().view()));
  }
  const char* source = from.has_own() ? from.own().c_str() : from.shared().c_str();
  const char* target = to.is_diverted() ? to.own().c_str() : to.shared().c_str();
  const int before = errno;
  if (call(source, target) == 0) return 0;
  if (errno != EXDEV) return -1;

  // It is the guard that put the two names on different file systems.
  errno = before;
  const int error = S_ISLNK(type) ? copy_link(source, target, to.spare())
                                  : copy_file(source, target, to.spare(), (flags & RENAME_NOREPLACE) == 0);
  if (error == 0) kernel(SYS_unlinkat, AT_FDCWD, source, 0);
  return succeed_unless(error);
}

template <class Call>
int rename_name(Place&& from, Place&& to, unsigned flags, Call call) {
  if (!from.is_known() || !to.is_known() || is_special(from)) return call(from.undiverted(), to.undiverted());
  int result = 0;
  if (!from.is_diverted() && !to.is_diverted()) {
    result = call(from.undiverted(), to.undiverted());
    if (result == 0 && (flags & RENAME_EXCHANGE) == 0) result = succeed_unless(move_own_files(from, to));
  } else if ((flags & RENAME_EXCHANGE) != 0) {
    // Callers know this answer from file systems that cannot exchange.
    result = from.has_own() && to.has_own() ? call(from.own().c_str(), to.own().c_str()) : fail(EINVAL);
  } else {
    const mode_t type = from.type();
    if (!from.is_diverted() && S_ISDIR(type)) return succeed_unless(divert_folder(from, to));
    if (!from.has_own() && (from.is_diverted() || type == 0)) {
      if (!from.is_diverted()) drop_replaced_copies(to);
      report(Operation::kRenameAway, from.is_diverted() ? from : to);
      return 0;
    }
    result = move_diverted(from, type, to, flags, call);
  }

  if (result == 0) {
    report(Operation::kRenameAway, from);
    report(Operation::kRenameOnto, to);
    temporaries::note_gone(from);
  } else if (errno == ENOENT && from.type() == 0) {
    report(Operation::kMissRename, from);
  }
  return result;
}

}  // namespace

DLRUN_WRAP(int, mkdir, const char* path, mode_t mode) {
  return make_directory(AT_FDCWD, path, mode, [=](const char* at) { return next_mkdir(at, mode); });
}

DLRUN_WRAP(int, mkdirat, int directory, const char* path, mode_t mode) {
  return make_directory(directory, path, mode, [=](const char* at) { return next_mkdirat(directory, at, mode); });
}

DLRUN_WRAP(int, symlink, const char* target, const char* path) {
  return make_symbolic_link(AT_FDCWD, path, [=](const char* at) { return next_symlink(target, at); });
}

DLRUN_WRAP(int, symlinkat, const char* target, int directory, const char* path) {
  return make_symbolic_link(directory, path, [=](const char* at) { return next_symlinkat(target, directory, at); });
}

DLRUN_WRAP(int, link, const char* from, const char* to) {
  return make_hard_link({AT_FDCWD, from, Links::kKeep}, {AT_FDCWD, to, Links::kKeep},
                        [](const char* old, const char* at) { return next_link(old, at); });
}

DLRUN_WRAP(int, linkat, int from_directory, const char* from, int to_directory, const char* to, int flags) {
  const Links links = (flags & AT_SYMLINK_FOLLOW) != 0 ? Links::kFollow : Links::kKeep;
  return make_hard_link(
      {from_directory, from, links}, {to_directory, to, Links::kKeep},
      [=](const char* old, const char* at) { return next_linkat(from_directory, old, to_directory, at, flags); });
}

DLRUN_WRAP(int, unlink, const char* path) {
  return remove_name(AT_FDCWD, path, [](const char* at) { return next_unlink(at); });
}

DLRUN_WRAP(int, unlinkat, int directory, const char* path, int flags) {
  return remove_name(directory, path, [=](const char* at) { return next_unlinkat(directory, at, flags); });
}

DLRUN_WRAP(int, rmdir, const char* path) {
  return remove_name(AT_FDCWD, path, [](const char* at) { return next_rmdir(at); });
}

DLRUN_WRAP(int, remove, const char* path) {
  return remove_name(AT_FDCWD, path, [](const char* at) { return next_remove(at); });
}

DLRUN_WRAP(int, rename, const char* from, const char* to) {
  return rename_name({AT_FDCWD, from, Links::kKeep}, {AT_FDCWD, to, Links::kKeep}, 0,
                     [](const char* old, const char* at) { return next_rename(old, at); });
}

DLRUN_WRAP(int, renameat, int from_directory, const char* from, int to_directory, const char* to) {
  return rename_name(
      {from_directory, from, Links::kKeep}, {to_directory, to, Links::kKeep}, 0,
      [=](const char* old, const char* at) { return next_renameat(from_directory, old, to_directory, at); });
}

DLRUN_WRAP(int, renameat2, int from_directory, const char* from, int to_directory, const char* to, unsigned flags) {
  return rename_name(
      {from_directory, from, Links::kKeep}, {to_directory, to, Links::kKeep}, flags,
      [=](const char* old, const char* at) { return next_renameat2(from_directory, old, to_directory, at, flags); });
}

}  // namespace dlrun::guard
