// What dlrun's processes say to each other.

#include <algorithm>

#include "base/text.hpp"
#include "net/announcement.hpp"
#include "net/channel.hpp"
#include "protocol/codec.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

std::string frame_of(const AnyEnvelope& envelope) {
  const Encoded encoded = std::visit([](const auto& held) { return encode(held); }, envelope);
  return encoded.head + std::string(encoded.body);
}

// A number has several spellings, so only the second encoding has to equal the first. A negative one grows to 10 bytes.
bool run_message(std::string_view input) {
  const auto envelope = decode(input);
  if (!envelope) return false;
  const std::string frame = frame_of(*envelope);
  DLRUN_EXPECT(frame[0] == input[0] && frame.size() <= 2 * input.size());
  const auto again = decode(frame);
  DLRUN_EXPECT(again && frame_of(*again) == frame);
  const auto* report = std::get_if<ReportEnvelope>(&*envelope);
  if (report != nullptr && std::holds_alternative<Output>(report->message)) return true;
  DLRUN_EXPECT(!decode(input.substr(0, input.size() - 1)) && !decode(std::string(input) + '\0'));
  return true;
}

// Zeros make the emptiest message of each kind, and ones a message with something in every list and option.
Strings messages_of_every_kind() {
  constexpr std::size_t kLongest = 1000;
  constexpr std::size_t kKinds = std::variant_size_v<std::variant<DLRUN_LINK_MESSAGES, DLRUN_ORDERS, DLRUN_REPORTS>>;
  Strings frames;
  for (std::size_t kind = 0; kind < kKinds; ++kind) {
    for (const char filling : {'\0', '\1'}) {
      std::string frame(1, static_cast<char>(kind));
      while (!decode(frame) && frame.size() < kLongest) frame += filling;
      if (frame.size() < kLongest) frames.push_back(frame);
    }
  }
  return frames;
}

bool run_discovery(std::string_view input) {
  const auto discovery = decode_discovery(input);
  if (!discovery) return false;
  const std::string bytes = encode_discovery(*discovery);
  const auto again = decode_discovery(bytes);
  DLRUN_EXPECT(bytes.size() <= 2 * input.size() && again && encode_discovery(*again) == bytes);
  return true;
}

struct Delivery {
  Strings frames;
  bool failed = false;

  bool operator==(const Delivery&) const = default;
};

Delivery deliver(const std::vector<std::string_view>& pieces, Channel& channel) {
  Delivery delivery;
  for (const auto piece : pieces) {
    channel.receive(piece);
    auto frame = channel.next_frame();
    for (; frame && *frame; frame = channel.next_frame()) delivery.frames.emplace_back(**frame);
    if (!frame) return {delivery.frames, !refused(frame.error())};
  }
  return delivery;
}

std::string take_outgoing(Channel& channel) {
  std::string bytes(channel.outgoing());
  channel.mark_sent(bytes.size());
  return bytes;
}

bool run_plain_frames(std::string_view input) {
  Channel whole = Channel::private_pair();
  Channel cut = Channel::private_pair();
  const Delivery delivery = deliver({input}, whole);
  DLRUN_EXPECT(deliver(in_pieces(input), cut) == delivery);
  for (const auto& frame : delivery.frames) whole.send(frame, {});
  DLRUN_EXPECT(input.starts_with(whole.outgoing()));
  return !delivery.frames.empty();
}

constexpr Secret kSecret{1};
constexpr std::uint64_t kCallee = 7;

// Whatever one says who lacks the secret, no frame arrives, and the answer is at most a hello and a proof.
bool run_handshake(std::string_view input) {
  constexpr std::size_t kHelloAndProof = 80;
  bool answered = false;
  for (const auto role : {Channel::Role::kCaller, Channel::Role::kCallee}) {
    Channel channel(role, kSecret, kCallee);
    DLRUN_EXPECT(deliver(in_pieces(input), channel).frames.empty() && !channel.is_open());
    DLRUN_EXPECT(channel.outgoing().size() <= kHelloAndProof);
    answered |= channel.outgoing().size() == kHelloAndProof;
  }
  return answered;
}

// A hello with a fixed nonce, and what is no proof.
std::string strangers_greeting() {
  std::string hello(Channel(Channel::Role::kCaller, kSecret, kCallee).outgoing());
  return hello.substr(0, hello.size() - sizeof(Secret)) + std::string(3 * sizeof(Secret), 'x');
}

// The lines travel as frames. The first two bytes choose a byte to damage on the way, and the third says how.
bool run_sealed_frames(std::string_view input) {
  if (input.size() < 3) return false;
  Channel caller(Channel::Role::kCaller, kSecret, kCallee);
  Channel callee(Channel::Role::kCallee, kSecret, kCallee);
  deliver({take_outgoing(caller)}, callee);
  deliver({take_outgoing(callee)}, caller);
  DLRUN_EXPECT(caller.is_open());
  const Strings sent = split_strings(input.substr(3), '\n');
  for (const auto& frame : sent) caller.send(frame, {});
  std::string bytes = take_outgoing(caller);
  const std::size_t place = static_cast<unsigned char>(input[0]) * 256U + static_cast<unsigned char>(input[1]);
  char& victim = bytes[place % bytes.size()];
  victim = static_cast<char>(victim ^ input[2]);

  const Strings arrived = deliver(in_pieces(bytes), callee).frames;
  DLRUN_EXPECT(input[2] == 0 ? arrived.size() == sent.size() : arrived.size() < sent.size());
  DLRUN_EXPECT(std::equal(arrived.begin(), arrived.end(), sent.begin()));
  return true;
}

bool run_announcement(std::string_view input) {
  const auto announcement = decode_announcement(input);
  if (!announcement) return false;
  const std::string line = encode_announcement(*announcement);
  const std::string shown(trim(line));
  DLRUN_EXPECT(printable(shown) == shown && line.size() <= 4 * input.size() + 2 * sizeof(PublicKey));
  const auto again = decode_announcement(line);
  DLRUN_EXPECT(again && encode_announcement(*again) == line);
  return true;
}

bool run_bootstrap(std::string_view input) {
  const auto introduction = decode_introduction(input);
  if (!introduction) return false;
  const std::string line = encode_introduction(*introduction);
  DLRUN_EXPECT(split_words(line)[0] == to_lower(split_words(input)[0]));
  const auto again = decode_introduction(line);
  DLRUN_EXPECT(again && again->head_key == introduction->head_key && again->timeout == introduction->timeout);
  return true;
}

}  // namespace

Targets wire_targets() {
  using namespace std::string_literals;
  return {
      {"message", run_message, messages_of_every_kind()},
      {"discovery", run_discovery, {encode_discovery(Machine{.gpus = {{}, {}}}), encode_discovery(Error{"no", "try"})}},
      {"plain_frames", run_plain_frames, {"\3\0\0\0abc\0\0\0\0\1\0\0\0z"s}},
      {"handshake", run_handshake, {strangers_greeting()}},
      {"sealed_frames", run_sealed_frames, {"\0\0\0first\n\nthird"s, "\0\x40\1first\n\nthird"s}},
      {"announcement",
       run_announcement,
       {"3: " + encode_announcement({.name = "n1", .index = 3, .contact = {9, 80, {"10.0.0.1", "::1"}}}),
        "dlrun-agent 9999 7.0.0 n1 and more"}},
      {"bootstrap", run_bootstrap, {encode_introduction({kSecret, 60000})}},
  };
}

}  // namespace dlrun::fuzz
