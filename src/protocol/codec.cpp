#include "protocol/codec.hpp"

#include "base/bytes.hpp"
#include "base/overloaded.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

using packing::pack;
using packing::Reader;
using packing::unpack_kind;

using Discovery = std::variant<Machine, Error>;

constexpr std::size_t kNumberSize = 4;
constexpr std::size_t kSequenceSize = 6;
constexpr std::size_t kHeadSize = 1 + 2 * kNumberSize;

int read_number(std::string_view bytes) { return static_cast<int>(read_integer(bytes.substr(0, kNumberSize))); }

template <typename Content>
constexpr std::size_t kKinds = std::variant_size_v<typename Content::Variant>;
constexpr std::size_t kFirstOrder = kKinds<LinkMessage>;
constexpr std::size_t kFirstReport = kFirstOrder + kKinds<Order>;

constexpr std::size_t kLargeMessage = std::size_t{16} << 10;  // Copying it would cost more than its own frame does.
constexpr std::size_t kFullBundle = std::size_t{64} << 10;

template <typename Content>
Encoded encode_from(std::size_t first_kind, const Envelope<Content>& envelope) {
  Encoded encoded;
  append_integer(encoded.head, first_kind + envelope.message.index(), 1);
  append_integer(encoded.head, envelope.agent, kNumberSize);
  append_integer(encoded.head, envelope.attempt, kNumberSize);
  std::visit(Overloaded{[&](const Output& output) {
                          append_integer(encoded.head, output.rank, kNumberSize);
                          append_integer(encoded.head, output.stream == Stream::kOut ? 0 : 1, 1);
                          append_integer(encoded.head, output.sequence, kSequenceSize);
                          encoded.body = output.bytes;
                        },
                        [&](const auto& message) { pack(encoded.head, message); }},
             envelope.message);
  return encoded;
}

template <typename Content>
std::optional<AnyEnvelope> decode_as(std::size_t kind, std::string_view frame) {
  Envelope<Content> envelope{read_number(frame.substr(1)), {}, read_number(frame.substr(1 + kNumberSize))};
  frame.remove_prefix(kHeadSize);
  if constexpr (std::is_same_v<Content, Report>) {
    if (static const std::size_t kOutput = Report(Output{}).index(); kind == kOutput) {
      if (frame.size() <= kNumberSize + kSequenceSize) return std::nullopt;
      envelope.message = Output{read_number(frame), frame[kNumberSize] == 0 ? Stream::kOut : Stream::kErr,
                                std::string(frame.substr(kNumberSize + 1 + kSequenceSize)),
                                static_cast<std::int64_t>(read_integer(frame.substr(kNumberSize + 1, kSequenceSize)))};
      return envelope;
    }
  }
  Reader reader(frame);
  envelope.message = unpack_kind<Content>(reader, kind, envelope.message);
  if (!reader.has_read_all()) return std::nullopt;
  return envelope;
}

}  // namespace

Encoded encode(const LinkEnvelope& envelope) { return encode_from(0, envelope); }
Encoded encode(const OrderEnvelope& envelope) { return encode_from(kFirstOrder, envelope); }
Encoded encode(const ReportEnvelope& envelope) { return encode_from(kFirstReport, envelope); }

std::optional<AnyEnvelope> decode(std::string_view frame) {
  const std::size_t kind = read_integer(frame.substr(0, 1));
  if (frame.size() < kHeadSize || kind >= kFirstReport + kKinds<Report>) return std::nullopt;
  return kind < kFirstOrder    ? decode_as<LinkMessage>(kind, frame)
         : kind < kFirstReport ? decode_as<Order>(kind - kFirstOrder, frame)
                               : decode_as<Report>(kind - kFirstReport, frame);
}

std::vector<Encoded> bundle(std::vector<Encoded> frames) {
  if (frames.size() < 2) return frames;
  std::vector<Encoded> bundled;
  Bundle open;
  std::size_t filled = 0;
  const auto close = [&] {
    if (std::exchange(filled, 0) > 0) bundled.push_back(encode(LinkEnvelope{.message = std::exchange(open, {})}));
  };
  for (auto& frame : frames) {
    const std::size_t size = frame.head.size() + frame.body.size();
    if (size >= kLargeMessage || filled + size > kFullBundle) close();
    if (size >= kLargeMessage) {
      bundled.push_back(std::move(frame));
    } else {
      open.frames.push_back(std::move(frame.head.append(frame.body)));
      filled += size;
    }
  }
  close();
  return bundled;
}

std::string encode_discovery(const Result<Machine>& discovery) {
  return packing::to_bytes(discovery ? Discovery(*discovery) : Discovery(discovery.error()));
}

std::optional<Result<Machine>> decode_discovery(std::string_view bytes) {
  auto discovery = packing::from_bytes<Discovery>(bytes);
  if (!discovery) return std::nullopt;
  return std::visit([](auto& held) { return Result<Machine>(std::move(held)); }, *discovery);
}

}  // namespace dlrun
