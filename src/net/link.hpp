#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "net/channel.hpp"
#include "os/event_loop.hpp"
#include "tree/abstract_link.hpp"

namespace dlrun {

// A link over a socket or a pair of pipes. It always reads; credits limit what is sent.
class Link final : public AbstractLink, public std::enable_shared_from_this<Link> {
 public:
  // For a socket, leave `output` empty.
  Link(Channel channel, Descriptor input, Descriptor output);
  ~Link() override { flush(); }

  Secret session() const { return channel_.session(); }
  int socket() const { return input_.descriptor(); }

  bool is_open() const override { return input_ && channel_.is_open(); }
  void close() override;

 private:
  void send_frame(const Encoded& frame) override;
  Milliseconds now() const override;
  void schedule_beat(Milliseconds delay) override { pulse_.start(delay); }
  void on_ready();
  void read();
  void flush();

  Channel channel_;
  Watch input_;
  Watch output_;
  bool holds_bytes_ = false;  // Of its own accord, and not for lack of room.
  int write_error_ = 0;
  Timer pulse_;
};

}  // namespace dlrun
