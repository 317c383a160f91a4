#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "job/messages.hpp"
#include "os/event_loop.hpp"
#include "wire/channel.hpp"

namespace dlrun {

// Messages between two agents, over a socket or a pair of pipes. It always reads; credits limit what is sent.
// Handlers run only from the event loop, and may drop or close the link.
class Link : public std::enable_shared_from_this<Link> {
 public:
  struct Handlers {
    std::function<void()> on_open;  // The handshake has succeeded.
    std::function<void(Envelope)> on_message;
    std::function<void(std::string reason)> on_broken;
  };

  static constexpr std::string_view kClosedByPeer = "the connection closed";

  // For a socket, leave `output` empty.
  Link(Channel channel, Descriptor input, Descriptor output);
  ~Link() { flush(); }

  void set_handlers(Handlers handlers) { handlers_ = std::move(handlers); }
  bool is_open() const { return input_ && channel_.is_open(); }
  Secret session() const { return channel_.session(); }
  int socket() const { return input_.descriptor(); }

  // Does nothing unless the link is open.
  void send(const Envelope& envelope);

  // Sends heartbeats from now on, and breaks the link when the peer has been silent for `timeout`.
  void keep_alive(Milliseconds timeout);

  // This process is about to be stopped, for however long, and the peer is to wait for it.
  void announce_pause();

  void close();

 private:
  void on_ready();
  void read();
  void deliver(std::optional<Envelope> envelope);
  void flush();
  void beat();
  void fail(const std::string& reason);

  Channel channel_;
  Watch input_;
  Watch output_;
  Handlers handlers_;
  bool holds_bytes_ = false;  // Of its own accord, and not for lack of room.
  int write_error_ = 0;
  Timer pulse_;
  Milliseconds timeout_ = 0;
  Milliseconds silence_ = 0;
  Milliseconds pause_due_ = 0;  // An announced pause begins before this time, or not at all.
  bool peer_may_pause_ = false;
};

}  // namespace dlrun
