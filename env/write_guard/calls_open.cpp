// Opening and creating files. C++ streams come here through fopen64.
#include <cstdarg>
#include <cstdio>

#include "write_guard/folders.hpp"
#include "write_guard/look.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/reports.hpp"
#include "write_guard/temporaries.hpp"

namespace dlrun::guard {
namespace {

bool only_reads(int flags) {
  if ((flags & O_PATH) != 0 || (flags & O_TMPFILE) == O_TMPFILE) return true;
  return (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY;
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

Links links_of_open(int flags) {
  const bool keeps = (flags & O_NOFOLLOW) != 0 || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  return keeps ? Links::kKeep : Links::kFollow;
}

template <class Call>
auto open_file(Place& place, int flags, Call call) -> decltype(call("")) {
  if (place.is_diverted()) {
    if (const int error = prepare_to_open(place, flags)) return fail<decltype(call(""))>(error);
  }
  const auto result = call(place.is_diverted() ? place.own().c_str() : place.undiverted());
  if (!failed(result)) report(Operation::kWrite, place);
  return result;
}

template <class Call>
auto open_to_write(int directory, const char* path, int flags, Call call) -> decltype(call(path)) {
  Place place(directory, path, links_of_open(flags));
  if (!place.is_file_or_free()) return call(place.for_reading());
  if constexpr (std::is_pointer_v<decltype(call(path))>) {
    return open_file(place, flags, call);
  } else {
    auto* temporary = temporaries::expect(place, flags);
    const int file = open_file(place, flags, call);
    temporaries::note_opened(temporary, file);
    return file;
  }
}

// `call` takes the path and the flags.
template <class Call>
int open_descriptor(int directory, const char* path, int flags, Call call) {
  const auto as_asked = [&](const char* at) { return call(at, flags); };
  if (!only_reads(flags)) return open_to_write(directory, path, flags, as_asked);
  if ((flags & (O_PATH | O_DIRECTORY)) != 0) return look(directory, path, links_of_open(flags), as_asked);
  return look(directory, path, links_of_open(flags), as_asked, [&]() -> std::optional<int> {
    const int file = call(path, flags | O_NOFOLLOW);
    if (file < 0 && errno == ELOOP) return std::nullopt;
    return file;
  });
}

int flags_of_mode(const char* mode) {
  int flags = O_RDONLY;
  if (*mode == 'w') flags = O_WRONLY | O_CREAT | O_TRUNC;
  if (*mode == 'a') flags = O_WRONLY | O_CREAT | O_APPEND;
  for (const char* letter = mode; *letter != '\0' && *letter != ','; ++letter) {
    if (*letter == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
    if (*letter == 'x') flags |= O_EXCL;
  }
  return flags;
}

// For the calls that fill in a template's XXXXXX. `call` gives -1 for a failure.
template <class Call>
int make_temporary(char* pattern, int suffix_size, Operation operation, Call call) {
  const std::size_t tail = 6 + static_cast<std::size_t>(suffix_size);
  int result = -1;
  {
    Place place(AT_FDCWD, pattern, Links::kKeep);
    const bool lies_elsewhere = place.is_diverted() || place.undiverted() != pattern;
    if (lies_elsewhere && suffix_size >= 0 && last_name(pattern).size() >= tail) {
      if (const int error = place.is_diverted() ? make_room(place) : 0) return fail(error);
      Path& made = place.is_diverted() ? place.own() : place.shared();
      result = call(made.data());
      std::memcpy(pattern + std::strlen(pattern) - tail, made.data() + made.size() - tail, 6);
      if (place.is_diverted()) filter::add_name(last_name(pattern));
    } else {
      result = call(pattern);
    }
  }
  if (result < 0) return result;
  Place made(AT_FDCWD, pattern, Links::kKeep);
  if (operation == Operation::kMakeDirectory) note_temporary_folder(made);
  report(operation, made);
  return result;
}

}  // namespace

DLRUN_WRAP(int, open, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_descriptor(AT_FDCWD, path, flags, [=](const char* at, int how) { return next_open(at, how, mode); });
}
DLRUN_ALIAS(open64, open);

DLRUN_WRAP(int, openat, int directory, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_descriptor(directory, path, flags,
                         [=](const char* at, int how) { return next_openat(directory, at, how, mode); });
}
DLRUN_ALIAS(openat64, openat);

// What _FORTIFY_SOURCE makes of a call without a mode.
DLRUN_WRAP(int, __open_2, const char* path, int flags) {
  return open_descriptor(AT_FDCWD, path, flags, [](const char* at, int how) { return next___open_2(at, how); });
}
DLRUN_ALIAS(__open64_2, __open_2);

DLRUN_WRAP(int, __openat_2, int directory, const char* path, int flags) {
  return open_descriptor(directory, path, flags,
                         [=](const char* at, int how) { return next___openat_2(directory, at, how); });
}
DLRUN_ALIAS(__openat64_2, __openat_2);

DLRUN_WRAP(int, creat, const char* path, mode_t mode) {
  return open_to_write(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC,
                       [=](const char* at) { return next_creat(at, mode); });
}
DLRUN_ALIAS(creat64, creat);

DLRUN_WRAP(int, truncate, const char* path, off_t size) {
  return open_to_write(AT_FDCWD, path, O_WRONLY | (size == 0 ? O_TRUNC : 0),
                       [=](const char* at) { return next_truncate(at, size); });
}
DLRUN_ALIAS(truncate64, truncate);

DLRUN_WRAP(FILE*, fopen, const char* path, const char* mode) {
  const auto call = [=](const char* at) { return next_fopen(at, mode); };
  const int flags = flags_of_mode(mode);
  return only_reads(flags) ? look(AT_FDCWD, path, Links::kFollow, call) : open_to_write(AT_FDCWD, path, flags, call);
}
DLRUN_ALIAS(fopen64, fopen);

// A failure closes the stream, so there can be no second try.
DLRUN_WRAP(FILE*, freopen, const char* path, const char* mode, FILE* stream) {
  const auto call = [=](const char* at) { return next_freopen(at, mode, stream); };
  const int flags = flags_of_mode(mode);
  if (!only_reads(flags)) return open_to_write(AT_FDCWD, path, flags, call);
  return call(filter::is_empty() ? path : Place(AT_FDCWD, path, Links::kFollow).for_reading());
}
DLRUN_ALIAS(freopen64, freopen);

DLRUN_WRAP(int, mkostemps, char* pattern, int suffix_size, int flags) {
  return make_temporary(pattern, suffix_size, Operation::kWrite,
                        [=](char* at) { return next_mkostemps(at, suffix_size, flags); });
}
DLRUN_ALIAS(mkostemps64, mkostemps);

DLRUN_REPLACE(int, mkstemps, char* pattern, int suffix_size) { return wrap_mkostemps(pattern, suffix_size, 0); }
DLRUN_ALIAS(mkstemps64, mkstemps);

DLRUN_REPLACE(int, mkostemp, char* pattern, int flags) { return wrap_mkostemps(pattern, 0, flags); }
DLRUN_ALIAS(mkostemp64, mkostemp);

DLRUN_REPLACE(int, mkstemp, char* pattern) { return wrap_mkostemps(pattern, 0, 0); }
DLRUN_ALIAS(mkstemp64, mkstemp);

DLRUN_WRAP(char*, mkdtemp, char* pattern) {
  const auto call = [](char* at) { return next_mkdtemp(at) == nullptr ? -1 : 0; };
  return make_temporary(pattern, 0, Operation::kMakeDirectory, call) == 0 ? pattern : nullptr;
}

}  // namespace dlrun::guard
