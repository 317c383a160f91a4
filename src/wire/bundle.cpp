#include "wire/bundle.hpp"

#include "wire/codec.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLargeMessage = std::size_t{16} << 10;  // Copying it would cost more than its own frame does.
constexpr std::size_t kFullBundle = std::size_t{64} << 10;

}  // namespace

std::vector<Envelope> bundle(std::vector<Envelope> envelopes) {
  if (envelopes.size() < 2) return envelopes;
  std::vector<Envelope> bundled;
  std::size_t room = 0;
  for (auto& envelope : envelopes) {
    Encoded encoded = encode(envelope);
    const std::size_t size = encoded.head.size() + encoded.body.size();
    if (size >= kLargeMessage) {
      bundled.push_back(std::move(envelope));
      room = 0;
      continue;
    }
    if (size > room) {
      bundled.push_back({.message = Bundle{}});
      room = kFullBundle;
    }
    std::get<Bundle>(bundled.back().message).frames.push_back(std::move(encoded.head.append(encoded.body)));
    room -= size;
  }
  return bundled;
}

}  // namespace dlrun
