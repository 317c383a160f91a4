#include "write_guard/interpose.hpp"

#include <dlfcn.h>

#include <string_view>

namespace dlrun::guard {

void* find_next(const char* name) {
  const int before = errno;
  // Before glibc 2.36, dlsym gives these calls' oldest forms, which behave differently.
  const std::string_view text = name;
  const char* version = nullptr;
  if (text == "realpath") version = "GLIBC_2.3";
  if (text == "posix_spawn" || text == "posix_spawnp") version = "GLIBC_2.15";

  void* function = version == nullptr ? nullptr : dlvsym(RTLD_NEXT, name, version);
  if (function == nullptr) function = dlsym(RTLD_NEXT, name);
  if (function == nullptr) dlerror();
  errno = before;
  return function;
}

}  // namespace dlrun::guard

// A program built with AddressSanitizer would refuse to start behind a preloaded library.
DLRUN_REPLACE(const char*, __asan_default_options, void) { return "verify_asan_link_order=0"; }
