#include "write_guard/folders.hpp"

#include <dirent.h>

#include "write_guard/contract.hpp"
#include "write_guard/filter.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/patterns.hpp"
#include "write_guard/reports.hpp"
#include "write_guard/settings.hpp"

namespace dlrun::guard {
namespace {

enum class Source : bool { kStays, kGoes };

// Calls `visit` with each name in `folder` added to both paths, and stops at the first error.
template <class Visit>
int for_each_entry(Path& folder, Path& counterpart, Visit visit) {
  const OpenFile opened(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (opened.error() != 0) return opened.error();
  const std::size_t sizes[] = {folder.size(), counterpart.size()};
  alignas(dirent) char entries[2 * sizeof(dirent)];
  for (;;) {
    const long size = kernel(SYS_getdents64, opened.number(), entries, sizeof entries);
    if (size <= 0) return error_of(size);
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent*>(entries + at);
      at += entry->d_reclen;
      const char* name = entry->d_name;
      if (is_dots(name)) continue;
      const bool fits =
          folder.append("/") && folder.append(name) && counterpart.append("/") && counterpart.append(name);
      const int error = fits ? visit() : ENAMETOOLONG;
      folder.resize(sizes[0]);
      counterpart.resize(sizes[1]);
      if (error != 0) return error;
    }
  }
}

// `to` lies in the private folder, and keeps what it holds under other names.
int carry(Path& from, Path& to, Path& spare, Source source) {
  const struct stat status = status_of(from.c_str());
  const std::string_view name = last_name(to.view());
  filter::add_name(name);
  if (S_ISLNK(status.st_mode)) filter::add_link(name);
  replace_mark(to.data() + to.size() - name.size(), kEventMark, kHiddenEventMark);

  int error = 0;
  if (S_ISDIR(status.st_mode)) {
    error = error_of(kernel(SYS_mkdirat, AT_FDCWD, to.c_str(), (status.st_mode & 0777) | 0700));
    if (error == EEXIST) error = S_ISDIR(status_of(to.c_str()).st_mode) ? 0 : ENOTDIR;
    if (error == 0) error = for_each_entry(from, to, [&] { return carry(from, to, spare, source); });
  } else if (source == Source::kGoes && kernel(SYS_renameat2, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), 0) == 0) {
    return 0;
  } else if (S_ISLNK(status.st_mode)) {
    error = copy_link(from.c_str(), to.c_str(), spare);
  } else if (S_ISREG(status.st_mode)) {
    error = source == Source::kGoes ? copy_file(from.c_str(), to.c_str(), spare, true)
                                    : make_stand_in(from.c_str(), to.c_str(), spare);
  } else {
    return 0;
  }
  if (error == 0 && source == Source::kGoes)
    kernel(SYS_unlinkat, AT_FDCWD, from.c_str(), S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
  // The writer has taken it meanwhile.
  return error == ENOENT ? 0 : error;
}

int drop_stand_ins(Path& own, Path& shared) {
  const struct stat status = status_of(own.c_str());
  if (S_ISDIR(status.st_mode)) return for_each_entry(own, shared, [&] { return drop_stand_ins(own, shared); });
  if (may_be_stand_in(status) && status_of(shared.c_str()).st_mode != 0) kernel(SYS_unlinkat, AT_FDCWD, own.c_str(), 0);
  return 0;
}

int carry_into(Path& from, Place& to, Source source) {
  if (const int error = make_room(to)) return error;
  return carry(from, to.own(), to.spare(), source);
}

}  // namespace

bool is_temporary_folder(Place& place, mode_t mode) {
  if (!place.is_known() || mode != 0700) return false;
  const std::string_view name = last_name(place.shared().view());
  return name.starts_with("tmp") && name.size() == (name.starts_with("tmp.") ? 14 : 11);
}

void note_temporary_folder(Place& place) {
  if (place.is_known() && settings().diverts() && !place.is_diverted()) filter::add_temporary(place.own().view());
}

int divert_folder(Place& from, Place& to) {
  if (is_within(to.shared().view(), from.shared().view())) return EINVAL;
  // A copy of the folder that holds the copy would have no end.
  if (is_within(settings().private_folder, from.shared().view())) return EBUSY;
  const bool is_own =
      (status_of(from.shared().c_str()).st_mode & 0777) == 0700 && filter::may_be_temporary(from.own().view());
  if (const int error = carry_into(from.shared(), to, is_own ? Source::kGoes : Source::kStays)) return error;
  if (is_own) report(Operation::kRenameAway, from);
  report(Operation::kRenameOnto, to);
  return move_own_files(from, to);
}

int move_own_files(Place& from, Place& to) {
  const bool has_some = filter::may_have_name(last_name(from.shared().view())) &&
                        from.shared().view() != to.shared().view() &&
                        !is_within(settings().private_folder, from.shared().view()) && from.own().size() > 0 &&
                        S_ISDIR(status_of(from.own().c_str()).st_mode);
  return has_some ? carry_into(from.own(), to, Source::kGoes) : 0;
}

void drop_replaced_copies(Place& to) {
  if (to.has_own() && S_ISDIR(to.type())) drop_stand_ins(to.own(), to.shared());
}

}  // namespace dlrun::guard
