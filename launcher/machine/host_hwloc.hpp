// Few images have hwloc, without which ranks are not bound to cores. So a container is lent the host's.
#pragma once

#include <vector>

#include "machine/installation.hpp"

namespace dlrun {

// On the host: hwloc and the libraries that it needs, but for glibc's. It loads them.
std::vector<OwnFile> list_hwloc_files();

// In the container: loads those, unless the image has its own. They may not fit the image's glibc.
void load_hosts_hwloc();

}  // namespace dlrun
