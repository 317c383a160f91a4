#include "machine/host_hwloc.hpp"

#include <link.h>

#include <algorithm>

#include "base/format.hpp"
#include "devices/library.hpp"
#include "os/paths.hpp"
#include "variables/container.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

constexpr const char* kHwloc = "libhwloc.so.15";
constexpr std::string_view kFolder = "hwloc";

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

}  // namespace

// Their names sort in an order in which they can be loaded.
std::vector<OwnFile> list_hwloc_files() {
  const std::size_t before = loaded_libraries().size();
  if (!Library(kHwloc)) return {};
  std::vector<OwnFile> files;
  for (auto paths = loaded_libraries(); paths.size() > before; paths.pop_back()) {
    const std::string name = name_of(paths.back());
    if (!matches(name, {"libm.so*", "libdl.so*", "libpthread.so*", "librt.so*"}))
      files.push_back({paths.back(), format("{}/{:02}-{}", kFolder, files.size(), name)});
  }
  return files;
}

void load_hosts_hwloc() {
  const std::string folder = resolve_path(kOwnFolderInContainer, kFolder);
  auto names = list_directory(folder);
  if (names.empty() || Library(kHwloc)) return;
  std::ranges::sort(names);
  for (const auto& name : names) const Library loaded(resolve_path(folder, name).c_str());
}

}  // namespace dlrun
