#include "agent/revalidation.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {

void revalidate(const std::string& absolute_path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = absolute_path.find('/', end + 1);
    const Descriptor folder(open(absolute_path.substr(0, end).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
  // Opening a device or a pipe would have effects.
  if (check_file(absolute_path, F_OK) == 0) const Descriptor file(open(absolute_path.c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace dlrun
