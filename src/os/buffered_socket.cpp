#include "os/buffered_socket.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace dlrun {

BufferedSocket::BufferedSocket(Descriptor socket, std::function<void()> on_ready)
    : watch_(std::move(socket), [this, callback = std::move(on_ready)] {
        flush();
        callback();
      }) {
  watch_.want({.read = true});
}

void BufferedSocket::send(std::string_view bytes) {
  if (ended_) return;
  outgoing_ += bytes;
  flush();
}

bool BufferedSocket::receive() {
  static std::array<char, 16384> buffer;
  const auto count = ended_ ? std::nullopt : read_some(watch_.descriptor(), buffer.data(), buffer.size());
  if (!count) return false;
  incoming_.append(buffer.data(), *count);
  ended_ = *count == 0;
  if (ended_) watch_ = {};
  return !ended_;
}

// If the other end has gone, the next read tells.
void BufferedSocket::flush() {
  if (outgoing_.empty()) return;
  const ssize_t count = ::send(watch_.descriptor(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL);
  if (count >= 0 || errno != EAGAIN) outgoing_.erase(0, count >= 0 ? count : outgoing_.size());
  watch_.want({.read = true, .write = !outgoing_.empty()});
}

}  // namespace dlrun
