#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace dlrun {

using Secret = std::array<unsigned char, 32>;

Secret make_secret();

// A hash of the text.
Secret derive_secret(std::string_view text);

// Ten hex digits that stand for a text, where there is little room.
std::string short_digest(std::string_view text);

// 63 random bits.
std::uint64_t random_id();

// For messages, which carry bytes as strings.
std::string as_string(const Secret& secret);
Secret as_secret(std::string_view bytes);

using PublicKey = std::array<unsigned char, 32>;

std::string encode_key(const PublicKey& key);
std::optional<PublicKey> decode_key(std::string_view hex);

// A new X25519 key pair. Its private half never leaves the process.
class KeyPair {
 public:
  KeyPair();

  const PublicKey& public_key() const { return public_key_; }

  // The secret that the peer gets from this pair's public key. For a key that is not valid, one that nobody has.
  Secret agree(const PublicKey& peer) const;

  // Encrypts for the holder of one key pair.
  static std::string seal(const Secret& secret, const PublicKey& receiver);
  std::optional<Secret> unseal(std::string_view sealed) const;

 private:
  PublicKey public_key_{};
  Secret private_key_{};
};

// What a new agent reads on stdin. It holds no secret, since srun forwards stdin unencrypted.
struct Introduction {
  static constexpr std::size_t kEncodedSize = 2 * sizeof(PublicKey) + 18;

  PublicKey head_key{};
  Milliseconds timeout = 0;  // How long to wait for a parent.
};

std::string encode_introduction(const Introduction& introduction);
std::optional<Introduction> decode_introduction(std::string_view text);

}  // namespace dlrun
