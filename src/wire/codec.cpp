#include "wire/codec.hpp"

#include "base/integers.hpp"
#include "wire/packing.hpp"

namespace dlrun {
namespace {

using packing::pack;
using packing::Reader;
using packing::unpack;
using packing::unpack_kind;

using Discovery = std::variant<Machine, Error>;

constexpr std::size_t kNumberSize = 4;
constexpr std::size_t kHeadSize = 1 + 2 * kNumberSize;

int read_number(std::string_view bytes) { return static_cast<int>(read_integer(bytes.substr(0, kNumberSize))); }

}  // namespace

Encoded encode(const Envelope& envelope) {
  Encoded encoded;
  append_integer(encoded.head, envelope.message.index(), 1);
  append_integer(encoded.head, envelope.agent, kNumberSize);
  append_integer(encoded.head, envelope.attempt, kNumberSize);
  if (const auto* output = std::get_if<Output>(&envelope.message)) {
    append_integer(encoded.head, output->rank, kNumberSize);
    append_integer(encoded.head, output->stream == Stream::kOut ? 0 : 1, 1);
    encoded.body = output->bytes;
  } else {
    std::visit([&](const auto& message) { pack(encoded.head, message); }, envelope.message);
  }
  return encoded;
}

std::optional<Envelope> decode(std::string_view frame) {
  static const std::size_t kOutputKind = Message(Output{}).index();
  const std::size_t kind = read_integer(frame.substr(0, 1));
  if (frame.size() < kHeadSize || kind >= std::variant_size_v<AnyMessage>) return std::nullopt;
  Envelope envelope{read_number(frame.substr(1)), {}, read_number(frame.substr(1 + kNumberSize))};
  frame.remove_prefix(kHeadSize);
  if (kind == kOutputKind) {
    if (frame.size() <= kNumberSize) return std::nullopt;
    envelope.message = Output{read_number(frame), frame[kNumberSize] == 0 ? Stream::kOut : Stream::kErr,
                              std::string(frame.substr(kNumberSize + 1))};
    return envelope;
  }
  Reader reader(frame);
  envelope.message = unpack_kind<Message>(reader, kind, envelope.message);
  if (!reader.has_read_all()) return std::nullopt;
  return envelope;
}

std::string encode_discovery(const Result<Machine>& discovery) {
  std::string bytes;
  pack(bytes, discovery ? Discovery(*discovery) : Discovery(discovery.error()));
  return bytes;
}

std::optional<Result<Machine>> decode_discovery(std::string_view bytes) {
  Discovery discovery;
  Reader reader(bytes);
  unpack(reader, discovery);
  if (!reader.has_read_all()) return std::nullopt;
  return std::visit([](auto& held) { return Result<Machine>(std::move(held)); }, discovery);
}

}  // namespace dlrun
