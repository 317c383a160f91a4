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
  void keep_alive(Milliseconds timeout) override;
  bool is_peer_overdue() const override { return timeout_ > 0 && 2 * silence_ > timeout_; }
  void announce_pause() override;

 private:
  void send_frame(const Encoded& frame) override;
  void on_heartbeat(Heartbeat heartbeat) override { peer_may_pause_ = heartbeat.may_pause; }
  void on_ready();
  void read();
  void flush();
  void beat();
  void fail(const std::string& reason);

  Channel channel_;
  Watch input_;
  Watch output_;
  bool holds_bytes_ = false;  // Of its own accord, and not for lack of room.
  int write_error_ = 0;
  Timer pulse_;
  Milliseconds timeout_ = 0;
  Milliseconds silence_ = 0;
  Milliseconds pause_due_ = 0;  // An announced pause begins before this time, or not at all.
  bool peer_may_pause_ = false;
};

}  // namespace dlrun
