#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/codec.hpp"

namespace dlrun {

// Messages between two of dlrun's processes, whatever carries them: net/link.hpp has sockets and pipes, and the
// simulator has a queue. Handlers are never called from inside a call to the link, and may drop or close it.
class AbstractLink {
 public:
  // A message of a sort that this end does not expect, and has no handler for, is dropped.
  struct Handlers {
    std::function<void()> on_open;  // The handshake has succeeded.
    std::function<void(LinkEnvelope)> on_link_message;
    std::function<void(OrderEnvelope)> on_order;
    std::function<void(ReportEnvelope)> on_report;
    std::function<void(std::string reason)> on_broken;
  };

  static constexpr std::string_view kClosedByPeer = "the connection closed";

  virtual ~AbstractLink() = default;

  void set_handlers(Handlers handlers) { handlers_ = std::move(handlers); }
  virtual bool is_open() const = 0;
  virtual void close() = 0;

  // Sends heartbeats from now on, and breaks the link when the peer has been silent for `timeout`.
  virtual void keep_alive(Milliseconds timeout) = 0;
  // Half of that time has passed in silence.
  virtual bool is_peer_overdue() const = 0;
  // This process is about to be stopped, for however long, and the peer is to wait for it.
  virtual void announce_pause() = 0;

  // These do nothing unless the link is open.
  void send(const LinkEnvelope& envelope) { send_frame(encode(envelope)); }
  void send(const OrderEnvelope& envelope) { send_frame(encode(envelope)); }
  void send(const ReportEnvelope& envelope) { send_frame(encode(envelope)); }
  template <typename Content>
  void send_together(const std::vector<Envelope<Content>>& envelopes) {
    std::vector<Encoded> frames;
    frames.reserve(envelopes.size());
    for (const auto& envelope : envelopes) frames.push_back(encode(envelope));
    for (const auto& frame : bundle(std::move(frames))) send_frame(frame);
  }

  // Passes a message to its handler, as if it had just come.
  void deliver(AnyEnvelope envelope) const;

 protected:
  virtual void send_frame(const Encoded& frame) = 0;
  virtual void on_heartbeat(Heartbeat /*heartbeat*/) {}

  // Delivers what the frame holds, for as long as the link stays open. False if it is damaged.
  bool receive_frame(std::string_view frame);

  Handlers handlers_;

 private:
  bool receive(std::optional<AnyEnvelope> envelope);
};

}  // namespace dlrun
