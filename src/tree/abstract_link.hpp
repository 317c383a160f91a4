#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/codec.hpp"

namespace dlrun {

// A node's ranks may run only while its lease is younger than this. The lease is as old as the last of the node's
// heartbeats that its parent has confirmed, plus the age of the parent's own lease.
inline Milliseconds lease_length(Milliseconds node_timeout) { return node_timeout + node_timeout / 8; }

// So this long after a node was last heard, no rank is left there or below it. That allows for one more heartbeat, at
// which the node looks at its lease, and for the killing.
inline Milliseconds time_to_fence(Milliseconds node_timeout) { return node_timeout + node_timeout / 4 + kSecond; }

// The age of a lease that nobody confirms.
inline constexpr Milliseconds kLongestLeaseAge = 100'000 * kHour;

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
  void keep_alive(Milliseconds timeout);
  // Half of that time has passed in silence.
  bool is_peer_overdue() const { return timeout_ > 0 && 2 * silence_ > timeout_; }
  // For how long the peer has been running and not been heard.
  Milliseconds unheard() const;
  // This process is about to be stopped, for however long, and the peer is to wait for it.
  void announce_pause();

  struct LeaseHandlers {
    std::function<Milliseconds()> own_age;  // Of a parent's lease.
    std::function<void()> on_beat;          // When a child should look at its own.
  };

  // The peer confirms each heartbeat from now on. Until it does, its lease counts as `age` old.
  void keep_lease(LeaseHandlers handlers, Milliseconds age = 0);
  // The time since the last heartbeat that the peer has confirmed.
  Milliseconds unconfirmed() const;
  Milliseconds lease_age() const { return unconfirmed() + peer_lease_age_; }
  // Tells the peer the age of this end's lease now.
  void send_heartbeat();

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
  virtual Milliseconds now() const = 0;
  // Call beat() after this time, unless the link is closed by then.
  virtual void schedule_beat(Milliseconds delay) = 0;

  void beat();
  void note_heard();
  void fail(const std::string& reason);

  // Delivers what the frame holds, for as long as the link stays open. False if it is damaged.
  bool receive_frame(std::string_view frame);

  Handlers handlers_;

 private:
  bool receive(std::optional<AnyEnvelope> envelope);
  void on_heartbeat(const Heartbeat& heartbeat);
  Milliseconds period() const;

  Milliseconds timeout_ = 0;
  Milliseconds silence_ = 0;
  Milliseconds last_heard_ = 0;
  Milliseconds last_beat_ = 0;
  Milliseconds pause_due_ = 0;  // An announced pause begins before this time, or not at all.
  bool peer_may_pause_ = false;

  std::optional<LeaseHandlers> lease_;
  std::int64_t beats_ = 0;
  std::int64_t confirmed_beats_ = 0;
  std::int64_t peer_beats_ = 0;
  Milliseconds peer_lease_age_ = 0;
};

}  // namespace dlrun
