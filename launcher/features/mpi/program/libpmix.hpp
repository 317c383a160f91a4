// libpmix is loaded at run time, so that one build of dlrun serves whichever release a node or an environment has.

#pragma once

#include <dlfcn.h>

#include "base/result.hpp"

// The loaded library's function of that name.
#define DLRUN_PMIX(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace dlrun {

// Takes the one that the loader finds, or else one that a process below this one's parent has loaded.
Result<> load_libpmix();

}  // namespace dlrun
