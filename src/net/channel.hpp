#pragma once

// Authenticated, encrypted frames over a byte stream. No I/O happens here.
//
//   caller -> hello            hello = "dlrun\0", protocol (2 bytes), the callee's id (8), a new X25519 key (32)
//   callee -> hello, proof     proof = keyed BLAKE2b of a role label and both hellos
//   caller -> proof
//   both   -> frames           frame = length (4), ChaCha20-Poly1305 under that direction's key and a counter
//
// The keys derive from both the secret and the X25519 exchange, so a listener cannot read the frames even if it knows
// the secret. The hello never changes its layout. Until the peer has proved the secret, nothing it sends decides a
// length.
//
// With bit 28 of the length set, ChaCha20-Poly1305 covers only that length and the frame's first bytes. The tag still
// comes last, so it is not found if anything else has written to the stream.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "net/secret.hpp"

namespace dlrun {

class Channel {
 public:
  enum class Role { kCaller, kCallee };

  static constexpr std::size_t kMaxFrameSize = std::size_t{64} << 20;
  static constexpr const char* kDamaged = "its data arrived damaged";
  static constexpr const char* kOtherSecret = "it belongs to another job";
  static constexpr const char* kForeign = "something other than dlrun answered";

  Channel(Role role, const Secret& secret, std::uint64_t callee_id);

  // Frames without handshake or encryption, for a socket pair between a process and its own child.
  static Channel private_pair() { return {}; }

  // For a stream that is encrypted and authenticated already: long bodies are sent as they are. Either end decides
  // this for what it sends.
  void leave_bodies_to_carrier() { leaves_bodies_ = true; }

  bool is_open() const { return stage_ == Stage::kOpen; }

  // Once it is open: a value that only these two ends have, to which a credential can be tied.
  Secret session() const { return derive("session", Role::kCaller); }

  void receive(std::string_view bytes);

  // Advances the handshake and returns the next whole frame, which is valid until the next receive().
  Result<std::optional<std::string_view>> next_frame();

  // Sends the two parts as one frame. Only once the channel is open.
  void send(std::string_view head, std::string_view body);

  std::string_view outgoing() const { return std::string_view(outgoing_).substr(sent_); }
  void mark_sent(std::size_t count);

 private:
  enum class Stage { kHello, kProof, kOpen };

  Channel() = default;

  Result<> shake_hands();
  Result<> accept_hello(std::string_view hello);
  std::string make_hello();
  Secret derive(std::string_view purpose, Role role) const;
  Role peer_role() const { return role_ == Role::kCaller ? Role::kCallee : Role::kCaller; }
  std::optional<std::string_view> take(std::size_t count);

  Stage stage_ = Stage::kOpen;
  bool encrypted_ = false;
  bool leaves_bodies_ = false;
  Role role_ = Role::kCaller;
  Secret secret_{};  // Once the peer has proved it, the exchange is mixed in.
  std::optional<KeyPair> own_keys_;
  PublicKey peer_key_{};
  std::uint64_t callee_id_ = 0;
  std::string hellos_;
  Secret send_key_{};
  Secret receive_key_{};
  std::uint64_t frames_sent_ = 0;
  std::uint64_t frames_received_ = 0;

  std::string incoming_;
  std::size_t consumed_ = 0;
  std::string outgoing_;
  std::size_t sent_ = 0;
};

}  // namespace dlrun
