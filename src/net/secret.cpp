#include "net/secret.hpp"

#include <sodium.h>

#include <algorithm>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/random.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kBoxSize = crypto_secretbox_MACBYTES + sizeof(Secret);
constexpr std::array<unsigned char, crypto_secretbox_NONCEBYTES> kNonce{};

}  // namespace

Secret make_secret() { return random_value<Secret>(); }

Secret derive_secret(std::string_view text) {
  Secret secret;
  crypto_generichash(secret.data(), secret.size(), reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                     nullptr, 0);
  return secret;
}

std::string short_digest(std::string_view text) { return encode_key(derive_secret(text)).substr(0, 10); }

std::uint64_t random_id() { return random_value<std::uint64_t>() >> 1U; }

std::string as_string(const Secret& secret) { return {secret.begin(), secret.end()}; }

Secret as_secret(std::string_view bytes) {
  Secret secret{};
  std::copy_n(bytes.begin(), std::min(bytes.size(), secret.size()), secret.begin());
  return secret;
}

std::string encode_key(const PublicKey& key) { return to_hex(as_string(key)); }

std::optional<PublicKey> decode_key(std::string_view hex) {
  const auto bytes = from_hex(hex);
  return bytes && bytes->size() == sizeof(PublicKey) ? std::optional(as_secret(*bytes)) : std::nullopt;
}

KeyPair::KeyPair() {
  if (sodium_init() < 0) throw std::runtime_error("cannot initialise libsodium");
  crypto_box_seed_keypair(public_key_.data(), private_key_.data(), make_secret().data());
}

Secret KeyPair::agree(const PublicKey& peer) const {
  Secret shared;
  return crypto_box_beforenm(shared.data(), peer.data(), private_key_.data()) == 0 ? shared : make_secret();
}

// Not crypto_box_seal, for the reason in os/random.hpp. The key is used once, so the nonce may be fixed.
std::string KeyPair::seal(const Secret& secret, const PublicKey& receiver) {
  const KeyPair sender;
  std::array<unsigned char, kBoxSize> box{};
  crypto_secretbox_easy(box.data(), secret.data(), secret.size(), kNonce.data(), sender.agree(receiver).data());
  return as_string(sender.public_key()).append(box.begin(), box.end());
}

std::optional<Secret> KeyPair::unseal(std::string_view sealed) const {
  if (sealed.size() != sizeof(PublicKey) + kBoxSize) return std::nullopt;
  const auto* box = reinterpret_cast<const unsigned char*>(sealed.data()) + sizeof(PublicKey);
  Secret secret;
  const int failed =
      crypto_secretbox_open_easy(secret.data(), box, kBoxSize, kNonce.data(), agree(as_secret(sealed)).data());
  return failed != 0 ? std::nullopt : std::optional(secret);
}

std::string encode_introduction(const Introduction& introduction) {
  return format("{} {:016}\n", encode_key(introduction.head_key), introduction.timeout);
}

std::optional<Introduction> decode_introduction(std::string_view text) {
  const auto words = split_words(text);
  if (words.size() != 2) return std::nullopt;
  const auto head_key = decode_key(words[0]);
  const auto timeout = parse_natural(words[1]);
  if (!head_key || !timeout) return std::nullopt;
  return Introduction{*head_key, *timeout};
}

}  // namespace dlrun
