#include "wire/secret.hpp"

#include <sodium.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/random.hpp"

namespace dlrun {

Secret make_secret() { return random_value<Secret>(); }

Secret derive_secret(std::string_view text) {
  Secret secret;
  crypto_generichash(secret.data(), secret.size(), reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                     nullptr, 0);
  return secret;
}

std::uint64_t random_id() { return random_value<std::uint64_t>() >> 1U; }

std::string encode_bootstrap(const Bootstrap& bootstrap) {
  std::array<char, 2 * sizeof(Secret) + 1> hex{};
  sodium_bin2hex(hex.data(), hex.size(), bootstrap.secret.data(), bootstrap.secret.size());
  return format("{} {:016}\n", std::string_view(hex.data()), bootstrap.patience);
}

std::optional<Bootstrap> decode_bootstrap(std::string_view text) {
  const auto words = split_words(text);
  if (words.size() != 2 || words[0].size() != 2 * sizeof(Secret)) return std::nullopt;
  const auto patience = parse_natural(words[1]);
  Secret secret;
  const int failed =
      sodium_hex2bin(secret.data(), secret.size(), words[0].data(), words[0].size(), nullptr, nullptr, nullptr);
  if (failed != 0 || !patience) return std::nullopt;
  return Bootstrap{secret, *patience};
}

}  // namespace dlrun
