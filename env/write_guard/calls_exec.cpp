// Starting programs. A child stays guarded even if it is given a clean environment, unless DLRUN_GUARD is set and
// empty. All of this may run after vfork, so what is handed to the kernel lies on the stack.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>

#include <cstdarg>
#include <cstdlib>

#include "write_guard/look.hpp"
#include "write_guard/own_files.hpp"
#include "write_guard/reports.hpp"
#include "write_guard/settings.hpp"
#include "write_guard/static_program.hpp"

namespace dlrun::guard {
namespace {

using Words = char* const*;
enum class Search : bool { kNo, kOnPath };

constexpr std::string_view kPreload = "LD_PRELOAD=";
constinit const char* library_path = "";

[[gnu::constructor]] void find_library_path() {
  Dl_info found{};
  if (dladdr(&library_path, &found) != 0) library_path = found.dli_fname;
}

bool starts_with(const char* text, std::string_view start) {
  return std::strncmp(text, start.data(), start.size()) == 0;
}

bool can_access(const char* path, int mode) { return kernel(SYS_faccessat, AT_FDCWD, path, mode) == 0; }

void report_if_static(const char* path) {
  if (!is_static_program(path)) return;
  Place place(AT_FDCWD, path, Links::kFollow);
  report(Operation::kRunStatic, place);
}

void inspect_program(const char* name, Search search) {
  if (search == Search::kNo || std::strchr(name, '/') != nullptr) return report_if_static(name);
  Place buffers(AT_FDCWD, "/", Links::kKeep);
  const char* list = std::getenv("PATH");
  for (std::string_view rest = list == nullptr ? "/bin:/usr/bin" : list; buffers.is_known() && !rest.empty();) {
    const std::string_view folder = take_until(rest, ':');
    Path& path = buffers.spare();
    if (path.assign(folder.empty() ? "." : folder) && path.append("/") && path.append(name) &&
        can_access(path.c_str(), X_OK)) {
      return report_if_static(path.c_str());
    }
  }
}

template <class Call>
int with_guard_variables(Words variables, Call call) {
  const std::string_view entry = settings().entry;
  const std::string_view own_name = first(entry, entry.find('=') + 1);
  std::size_t count = 0;
  const char* own = nullptr;
  const char* preloaded = "";
  for (; variables != nullptr && variables[count] != nullptr; ++count) {
    if (starts_with(variables[count], own_name)) own = variables[count];
    if (starts_with(variables[count], kPreload)) preloaded = variables[count] + kPreload.size();
  }
  const bool is_loaded = std::strstr(preloaded, library_path) != nullptr;
  const bool is_settled = own != nullptr && (is_loaded || own == own_name);
  // In a container that lacks the library, the loader would complain at every start.
  if (is_settled || !can_access(library_path, R_OK)) return call(variables);

  auto** mended = static_cast<const char**>(alloca((count + 3) * sizeof(char*)));
  const char** end = mended;
  for (std::size_t index = 0; index < count; ++index) {
    if (is_loaded || !starts_with(variables[index], kPreload)) *end++ = variables[index];
  }
  if (own == nullptr) *end++ = entry.data();
  if (!is_loaded) {
    auto* list = static_cast<char*>(alloca(kPreload.size() + std::strlen(preloaded) + std::strlen(library_path) + 2));
    stpcpy(stpcpy(stpcpy(stpcpy(list, kPreload.data()), preloaded), *preloaded == '\0' ? "" : ":"), library_path);
    *end++ = list;
  }
  *end = nullptr;
  return call(const_cast<Words>(mended));
}

// `call` takes the path and the variables.
template <class Call>
int start(const char* path, Search search, Words variables, Call call) {
  if (!settings().is_on() || path == nullptr) return call(path, variables);
  if (!filter::is_empty() && (search == Search::kNo || std::strchr(path, '/') != nullptr)) {
    Place place(AT_FDCWD, path, Links::kFollow);
    const std::size_t size = std::strlen(place.for_reading()) + 1;
    path = static_cast<char*>(std::memcpy(alloca(size), place.for_reading(), size));
  }
  const int before = errno;
  inspect_program(path, search);
  errno = before;
  return with_guard_variables(variables, [&](Words mended) { return call(path, mended); });
}

// For execl and its kin. `call` takes the words, and a function that gives what follows them.
template <class Call>
int with_listed_words(const char* word, va_list rest, Call call) {
  va_list counted;
  va_copy(counted, rest);
  std::size_t count = 1;
  for (const char* next = word; next != nullptr; next = va_arg(counted, const char*)) ++count;
  auto** words = static_cast<const char**>(alloca(count * sizeof(char*)));
  words[0] = word;
  for (std::size_t index = 1; index < count; ++index) words[index] = va_arg(rest, const char*);
  const int result = call(const_cast<Words>(words), [&] { return va_arg(counted, Words); });
  va_end(counted);
  return result;
}

}  // namespace

DLRUN_WRAP(int, execve, const char* path, Words words, Words variables) {
  return start(path, Search::kNo, variables, [=](const char* at, Words with) { return next_execve(at, words, with); });
}

DLRUN_WRAP(int, execvpe, const char* name, Words words, Words variables) {
  return start(name, Search::kOnPath, variables,
               [=](const char* at, Words with) { return next_execvpe(at, words, with); });
}

DLRUN_REPLACE(int, execv, const char* path, Words words) { return wrap_execve(path, words, environ); }

DLRUN_REPLACE(int, execvp, const char* name, Words words) { return wrap_execvpe(name, words, environ); }

DLRUN_REPLACE(int, execl, const char* path, const char* word, ...) {
  va_list rest;
  va_start(rest, word);
  const int result = with_listed_words(word, rest, [=](Words words, auto) { return wrap_execv(path, words); });
  va_end(rest);
  return result;
}

DLRUN_REPLACE(int, execlp, const char* name, const char* word, ...) {
  va_list rest;
  va_start(rest, word);
  const int result = with_listed_words(word, rest, [=](Words words, auto) { return wrap_execvp(name, words); });
  va_end(rest);
  return result;
}

DLRUN_REPLACE(int, execle, const char* path, const char* word, ...) {
  va_list rest;
  va_start(rest, word);
  const int result =
      with_listed_words(word, rest, [=](Words words, auto variables) { return wrap_execve(path, words, variables()); });
  va_end(rest);
  return result;
}

DLRUN_WRAP(int, posix_spawn, pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
           const posix_spawnattr_t* attributes, Words words, Words variables) {
  return start(path, Search::kNo, variables, [=](const char* at, Words with) {
    return next_posix_spawn(child, at, actions, attributes, words, with);
  });
}

DLRUN_WRAP(int, posix_spawnp, pid_t* child, const char* name, const posix_spawn_file_actions_t* actions,
           const posix_spawnattr_t* attributes, Words words, Words variables) {
  return start(name, Search::kOnPath, variables, [=](const char* at, Words with) {
    return next_posix_spawnp(child, at, actions, attributes, words, with);
  });
}

// The child would open the file inside libc, out of the guard's sight. So the place is settled now.
DLRUN_WRAP(int, posix_spawn_file_actions_addopen, posix_spawn_file_actions_t* actions, int file, const char* path,
           int flags, mode_t mode) {
  const auto call = [=](const char* at) {
    return next_posix_spawn_file_actions_addopen(actions, file, at, flags, mode);
  };
  Place place(AT_FDCWD, path, Links::kFollow);
  if ((flags & O_ACCMODE) == O_RDONLY || !place.is_file_or_free()) {
    return call(place.for_reading());
  }
  if (const int error = place.is_diverted() ? prepare_to_open(place, flags) : 0) return error;
  report(Operation::kWrite, place);
  return call(place.is_diverted() ? place.own().c_str() : place.undiverted());
}

}  // namespace dlrun::guard
