#include "net/link.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "base/text.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// One message often leads to several. They are held until the read is dealt with, as each write wakes the peer, and on
// the way to it ssh and sshd. A long one gains nothing by waiting.
constexpr std::size_t kMostHeldBytes = 16384;
bool is_reading = false;
std::vector<std::weak_ptr<Link>> holding_links;

}  // namespace

Link::Link(Channel channel, Descriptor input, Descriptor output)
    : channel_(std::move(channel)), input_(std::move(input), [this] { on_ready(); }), pulse_([this] {
        const auto keep = shared_from_this();
        beat();
      }) {
  if (output) output_ = Watch(std::move(output), [this] { flush(); });
  flush();
}

void Link::send_frame(const Encoded& frame) {
  if (!is_open()) return;
  const bool was_idle = channel_.outgoing().empty();
  channel_.send(frame.head, frame.body);
  if (!was_idle && !holds_bytes_) return;
  if (!is_reading || channel_.outgoing().size() > kMostHeldBytes) return flush();
  if (!std::exchange(holds_bytes_, true)) holding_links.push_back(weak_from_this());
}

Milliseconds Link::now() const { return monotonic_now(); }

void Link::close() {
  flush();
  input_ = {};
  output_ = {};
  pulse_.stop();
}

void Link::on_ready() {
  const auto keep = shared_from_this();
  flush();
  is_reading = true;
  read();
  is_reading = false;
  flush();
  for (const auto& holder : holding_links) {
    if (const auto link = holder.lock()) link->flush();
  }
  holding_links.clear();
}

void Link::read() {
  static std::array<char, std::size_t{128} << 10> buffer;
  const ssize_t count = ::read(input_.descriptor(), buffer.data(), buffer.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) {
    const int error = write_error_ != 0 ? write_error_ : count < 0 ? errno : 0;
    return fail(error == 0 || error == EPIPE || error == ECONNRESET ? std::string(kClosedByPeer) : error_text(error));
  }
  note_heard();
  channel_.receive({buffer.data(), static_cast<std::size_t>(count)});

  while (input_) {
    const bool was_open = channel_.is_open();
    const auto frame = channel_.next_frame();
    if (!frame) return fail(frame.error().message);
    if (!was_open && channel_.is_open()) {
      holds_bytes_ = true;  // The proof.
      if (const auto on_open = handlers_.on_open) on_open();
    }
    if (!*frame || !input_) return;
    if (!receive_frame(**frame)) return fail(Channel::kDamaged);
  }
}

// A failed write is only noted: the reading side reports it, after the peer's last messages.
void Link::flush() {
  if (!input_) return;
  holds_bytes_ = false;
  while (!channel_.outgoing().empty()) {
    const auto bytes = channel_.outgoing();
    const ssize_t count = write((output_ ? output_ : input_).descriptor(), bytes.data(), bytes.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count < 0 && write_error_ == 0) write_error_ = errno;
    channel_.mark_sent(count < 0 ? bytes.size() : static_cast<std::size_t>(count));
  }
  const bool blocked = !channel_.outgoing().empty();
  input_.want({.read = true, .write = blocked && !output_});
  if (output_) output_.want({.write = blocked});
}

}  // namespace dlrun
