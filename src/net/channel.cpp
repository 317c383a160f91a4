#include "net/channel.hpp"

#include <sodium.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "protocol/version.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kMagic{"dlrun\0", 6};
constexpr std::size_t kProtocolSize = 2;
constexpr std::size_t kIdSize = 8;
constexpr std::size_t kHelloSize = kMagic.size() + kProtocolSize + kIdSize + sizeof(PublicKey);
constexpr std::size_t kLengthSize = 4;
constexpr std::size_t kTagSize = crypto_aead_chacha20poly1305_ietf_ABYTES;
constexpr std::uint32_t kBareBody = 1U << 28U;  // With it, no four letters of a stray text make a valid length.
constexpr std::size_t kSealedBeforeBody = 32;

unsigned char* as_bytes(char* text) { return reinterpret_cast<unsigned char*>(text); }

std::string counter_nonce(std::uint64_t counter) {
  std::string nonce;
  append_integer(nonce, counter, sizeof counter);
  nonce.resize(crypto_aead_chacha20poly1305_ietf_NPUBBYTES);
  return nonce;
}

}  // namespace

Channel::Channel(Role role, const Secret& secret, std::uint64_t callee_id)
    : stage_(Stage::kHello), encrypted_(true), role_(role), secret_(secret), callee_id_(callee_id) {
  if (role == Role::kCaller) outgoing_ = hellos_ = make_hello();
}

void Channel::receive(std::string_view bytes) {
  incoming_.erase(0, std::exchange(consumed_, 0));
  incoming_ += bytes;
}

Result<std::optional<std::string_view>> Channel::next_frame() {
  constexpr std::optional<std::string_view> kNotYet;
  if (auto shaken = shake_hands(); !shaken) return shaken.error();
  if (!is_open() || incoming_.size() - consumed_ < kLengthSize) return kNotYet;

  const std::size_t tag_size = encrypted_ ? kTagSize : 0;
  const std::size_t field = read_integer(std::string_view(incoming_).substr(consumed_, kLengthSize));
  const bool is_bare = encrypted_ && (field & kBareBody) != 0;
  const std::size_t length = is_bare ? field - kBareBody : field;
  if (length > kMaxFrameSize) return Error{kDamaged};
  char* const text = incoming_.data() + consumed_ + kLengthSize;
  if (!take(kLengthSize + length + tag_size)) return kNotYet;
  if (encrypted_ && crypto_aead_chacha20poly1305_ietf_decrypt_detached(
                        as_bytes(text), nullptr, as_bytes(text), is_bare ? std::min(length, kSealedBeforeBody) : length,
                        as_bytes(text + length), as_bytes(text - kLengthSize), kLengthSize,
                        as_bytes(counter_nonce(frames_received_++).data()), receive_key_.data()) != 0) {
    return Error{kDamaged};
  }
  return std::optional(std::string_view(text, length));
}

void Channel::send(std::string_view head, std::string_view body) {
  const std::size_t length = head.size() + body.size();
  const bool is_bare = encrypted_ && leaves_bodies_ && head.size() <= kSealedBeforeBody && length > kSealedBeforeBody;
  append_integer(outgoing_, is_bare ? length + kBareBody : length, kLengthSize);
  const std::size_t start = outgoing_.size();
  outgoing_.append(head).append(body);
  if (!encrypted_) return;
  outgoing_.append(kTagSize, '\0');
  unsigned char* const text = as_bytes(outgoing_.data() + start);
  crypto_aead_chacha20poly1305_ietf_encrypt_detached(
      text, text + length, nullptr, text, is_bare ? kSealedBeforeBody : length, text - kLengthSize, kLengthSize,
      nullptr, as_bytes(counter_nonce(frames_sent_++).data()), send_key_.data());
}

void Channel::mark_sent(std::size_t count) {
  sent_ += count;
  if (2 * sent_ >= outgoing_.size()) outgoing_.erase(0, std::exchange(sent_, 0));
}

Result<> Channel::shake_hands() {
  if (stage_ == Stage::kHello) {
    const auto hello = take(kHelloSize);
    if (!hello) return Done{};
    if (auto accepted = accept_hello(*hello); !accepted) return accepted;
    stage_ = Stage::kProof;
  }
  if (stage_ == Stage::kProof) {
    const auto proof = take(sizeof(Secret));
    if (!proof) return Done{};
    if (sodium_memcmp(proof->data(), derive("proof", peer_role()).data(), proof->size()) != 0) {
      return Error{kOtherSecret};
    }
    if (role_ == Role::kCaller) outgoing_ += as_string(derive("proof", role_));
    secret_ = derive_secret(as_string(secret_) + as_string(own_keys_.value().agree(peer_key_)));
    own_keys_.reset();
    send_key_ = derive("key", role_);
    receive_key_ = derive("key", peer_role());
    stage_ = Stage::kOpen;
  }
  return Done{};
}

Result<> Channel::accept_hello(std::string_view hello) {
  if (!hello.starts_with(kMagic)) return Error{kForeign};
  const auto protocol = read_integer(hello.substr(kMagic.size(), kProtocolSize));
  if (protocol != kProtocol) return Error{format("it speaks protocol {}, not {}", protocol, kProtocol)};
  if (read_integer(hello.substr(kMagic.size() + kProtocolSize, kIdSize)) != callee_id_) {
    return Error{"another node answered"};
  }
  hellos_ += hello;
  peer_key_ = as_secret(hello.substr(kHelloSize - sizeof(PublicKey)));
  if (role_ == Role::kCallee) {
    outgoing_ = make_hello();
    hellos_ += outgoing_;
    outgoing_ += as_string(derive("proof", role_));
  }
  return Done{};
}

std::string Channel::make_hello() {
  std::string hello(kMagic);
  append_integer(hello, kProtocol, kProtocolSize);
  append_integer(hello, callee_id_, kIdSize);
  return hello + as_string(own_keys_.emplace().public_key());
}

Secret Channel::derive(std::string_view purpose, Role role) const {
  std::string input = format("{} of the {}:{}", purpose, role == Role::kCaller ? "caller" : "callee", hellos_);
  Secret derived;
  crypto_generichash(derived.data(), derived.size(), as_bytes(input.data()), input.size(), secret_.data(),
                     secret_.size());
  return derived;
}

std::optional<std::string_view> Channel::take(std::size_t count) {
  if (incoming_.size() - consumed_ < count) return std::nullopt;
  return std::string_view(incoming_).substr(std::exchange(consumed_, consumed_ + count), count);
}

}  // namespace dlrun
