#include "features/mpi/program/libpmix.hpp"

#include <unistd.h>

#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

Result<> load(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Error{dlerror()};
  if (dlsym(library, "PMIx_Info_load") == nullptr) {
    dlclose(library);
    return Error{format("{} is older than OpenPMIx 4.2", name)};
  }
  dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  return Done{};
}

// Open MPI from conda, pip or Spack brings its own, in a folder that only its libraries name.
std::set<std::string> libraries_of_workers() {
  std::set<std::string> paths;
  for (const pid_t process : list_family(getppid())) {
    const std::string mappings = read_process_file(process, "maps");
    for (const std::string_view line : split(mappings, '\n')) {
      const std::string path(line.substr(std::min(line.find('/'), line.size())));
      if (name_of(path).starts_with("libpmix")) paths.insert(path);
    }
  }
  return paths;
}

}  // namespace

Result<> load_libpmix() {
  Result<> loaded = load("libpmix.so.2");
  if (loaded) return loaded;
  for (const auto& path : libraries_of_workers()) {
    loaded = load(path);
    if (loaded) break;
  }
  return loaded;
}

}  // namespace dlrun
