// Calls that change nothing: they get the rank's own version if it has one. Programs make millions of them, so all but
// a few must reach the kernel with no further system call.
#pragma once

#include <optional>

#include "write_guard/filter.hpp"
#include "write_guard/interpose.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/place.hpp"

namespace dlrun::guard {

inline Links links_of(int at_flags) { return (at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? Links::kKeep : Links::kFollow; }

// `call_unless_link` is `call` for a path whose last name is no symbolic link. For a link it gives nothing.
template <class Call, class CallUnlessLink>
auto look(int directory, const char* path, Links links, Call call, CallUnlessLink call_unless_link) {
  if (filter::is_empty() || path == nullptr) return call(path);
  if (!filter::may_concern(path)) {
    const int before = errno;
    const auto result = links == Links::kKeep ? std::optional(call(path)) : call_unless_link();
    // A relative path may have started in one of the rank's own folders, where the writer's files are not.
    if (result && (!failed(*result) || errno != ENOENT || *path == '/')) return *result;
    errno = before;
  }
  Place place(directory, path, links);
  return call(place.for_reading());
}

template <class Call>
auto look(int directory, const char* path, Links links, Call call) {
  return look(directory, path, links, call, [&]() -> std::optional<decltype(call(path))> {
    char target = 0;
    if (kernel(SYS_readlinkat, directory, path, &target, 1L) > 0) return std::nullopt;
    return call(path);
  });
}

}  // namespace dlrun::guard
