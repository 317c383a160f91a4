#include "write_guard/reports.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "write_guard/kernel.hpp"
#include "write_guard/patterns.hpp"
#include "write_guard/settings.hpp"

// In the fork server of --preload.
extern "C" [[gnu::weak, gnu::visibility("default")]] void dlrun_note_write(const char* path);

namespace dlrun::guard {

// Each report has a socket of its own. One that stayed open would shift the program's descriptors, and be closed or
// overwritten by it.
void report(Operation operation, Place& place) {
  if (!place.is_known() || (is_within(place.shared().view(), "/dev") && !place.is_diverted())) return;
  if (dlrun_note_write != nullptr) dlrun_note_write(place.shared().c_str());
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string_view name = settings().socket;
  if (name.empty() || name.size() >= sizeof address.sun_path) return;
  std::memcpy(address.sun_path + 1, name.data(), name.size());

  place.spare().assign(place.shared().view());
  Report header{};
  // The folder may be gone.
  do {
    place.spare().go_up();
    header.device = status_of(place.spare().c_str()).st_dev;
  } while (header.device == 0 && place.spare().size() > 0);
  header.rank = settings().rank;
  header.operation = operation;
  header.diverted = place.is_diverted();

  iovec parts[] = {{&header, sizeof header}, {place.shared().data(), place.shared().size()}};
  const msghdr message{.msg_name = &address,
                       .msg_namelen = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size()),
                       .msg_iov = parts,
                       .msg_iovlen = 2};
  const long socket = kernel(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (socket < 0) return;
  while (kernel(SYS_sendmsg, socket, &message, MSG_NOSIGNAL) == -EINTR) {
  }
  kernel(SYS_close, socket);
}

}  // namespace dlrun::guard
