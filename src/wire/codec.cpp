#include "wire/codec.hpp"

#include <nlohmann/json.hpp>
#include <tuple>

#include "wire/integers.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::json;
using Discovery = std::variant<Machine, Error>;

constexpr std::size_t kNumberSize = 4;
constexpr std::size_t kHeadSize = 1 + 2 * kNumberSize;

// Converts to the type of any field, to count how many a struct has.
struct AnyField {
  template <typename Field>
  operator Field() const {
    return {};
  }
};

template <typename Struct, typename... Counted>
constexpr std::size_t count_fields() {
  if constexpr (requires { Struct{Counted{}..., AnyField{}}; }) {
    return count_fields<Struct, Counted..., AnyField>();
  } else {
    return sizeof...(Counted);
  }
}

// References to all the fields of a struct, so that a new field cannot be left out of its encoding.
template <typename Struct>
auto fields_of([[maybe_unused]] Struct& value) {
  constexpr std::size_t kCount = count_fields<std::remove_const_t<Struct>>();
  // clang-format off
  if constexpr (kCount == 0) { return std::tie(); }
  else if constexpr (kCount == 1) { auto& [a] = value; return std::tie(a); }
  else if constexpr (kCount == 2) { auto& [a, b] = value; return std::tie(a, b); }
  else if constexpr (kCount == 3) { auto& [a, b, c] = value; return std::tie(a, b, c); }
  else if constexpr (kCount == 4) { auto& [a, b, c, d] = value; return std::tie(a, b, c, d); }
  else if constexpr (kCount == 5) { auto& [a, b, c, d, e] = value; return std::tie(a, b, c, d, e); }
  else if constexpr (kCount == 6) { auto& [a, b, c, d, e, f] = value; return std::tie(a, b, c, d, e, f); }
  else if constexpr (kCount == 7) { auto& [a, b, c, d, e, f, g] = value; return std::tie(a, b, c, d, e, f, g); }
  else if constexpr (kCount == 8) { auto& [a, b, c, d, e, f, g, h] = value; return std::tie(a, b, c, d, e, f, g, h); }
  else if constexpr (kCount == 9) { auto& [a, b, c, d, e, f, g, h, i] = value;
    return std::tie(a, b, c, d, e, f, g, h, i); }
  else if constexpr (kCount == 10) { auto& [a, b, c, d, e, f, g, h, i, j] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j); }
  else if constexpr (kCount == 11) { auto& [a, b, c, d, e, f, g, h, i, j, k] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k); }
  else if constexpr (kCount == 12) { auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k, l); }
  else if constexpr (kCount == 13) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k, l, m); }
  else if constexpr (kCount == 14) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k, l, m, n); }
  else { static_assert(kCount == 0, "add a line for this many fields"); }
  // clang-format on
}

template <typename Value>
concept Scalar = std::is_arithmetic_v<Value> || std::is_enum_v<Value>;
template <typename Value>
concept Optional = requires(Value value) {
  value.has_value();
};
template <typename Value>
concept Variant = requires(Value value) {
  value.index();
};
template <typename Value>
concept List = requires(Value value) {
  value.emplace_back();
};

// Strings travel as byte strings, since arguments and variables need not be UTF-8.
template <typename Value>
Json pack(const Value& value) {
  Json packed = Json::array();
  if constexpr (Scalar<Value>) {
    packed = value;
  } else if constexpr (std::is_same_v<Value, std::string>) {
    packed = Json::binary({value.begin(), value.end()});
  } else if constexpr (std::is_same_v<Value, Environment>) {
    for (const auto& [name, text] : value) packed.push_back(Json::array({pack(name), pack(text)}));
  } else if constexpr (Optional<Value>) {
    if (value) packed.push_back(pack(*value));
  } else if constexpr (Variant<Value>) {
    packed = Json::array({value.index(), std::visit([](const auto& held) { return pack(held); }, value)});
  } else if constexpr (List<Value>) {
    for (const auto& item : value) packed.push_back(pack(item));
  } else {
    std::apply([&](const auto&... fields) { (packed.push_back(pack(fields)), ...); }, fields_of(value));
  }
  return packed;
}

template <typename Value, std::size_t... Kinds>
void select(Value& variant, std::size_t kind, std::index_sequence<Kinds...> /*all*/) {
  ((kind == Kinds ? void(variant.template emplace<Kinds>()) : void()), ...);
}

template <typename Value>
void unpack(const Json& packed, Value& value) {
  if constexpr (Scalar<Value>) {
    packed.get_to(value);
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value.assign(packed.get_binary().begin(), packed.get_binary().end());
  } else if constexpr (std::is_same_v<Value, Environment>) {
    for (const auto& entry : packed) {
      std::string name;
      unpack(entry.at(0), name);
      unpack(entry.at(1), value[name]);
    }
  } else if constexpr (Optional<Value>) {
    value.reset();
    if (!packed.empty()) unpack(packed.at(0), value.emplace());
  } else if constexpr (Variant<Value>) {
    select(value, packed.at(0).get<std::size_t>(), std::make_index_sequence<std::variant_size_v<Value>>());
    std::visit([&](auto& held) { unpack(packed.at(1), held); }, value);
  } else if constexpr (List<Value>) {
    for (const auto& item : packed) unpack(item, value.emplace_back());
  } else {
    [[maybe_unused]] std::size_t index = 0;
    std::apply([&](auto&... fields) { (unpack(packed.at(index++), fields), ...); }, fields_of(value));
  }
}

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
    Json::to_cbor(std::visit([](const auto& message) { return pack(message); }, envelope.message), encoded.head);
  }
  return encoded;
}

std::optional<Envelope> decode(std::string_view frame) {
  constexpr std::size_t kKinds = std::variant_size_v<AnyMessage>;
  if (frame.size() < kHeadSize || read_integer(frame.substr(0, 1)) >= kKinds) return std::nullopt;
  Envelope envelope{read_number(frame.substr(1)), {}, read_number(frame.substr(1 + kNumberSize))};
  select(envelope.message, read_integer(frame.substr(0, 1)), std::make_index_sequence<kKinds>());
  frame.remove_prefix(kHeadSize);
  if (auto* output = std::get_if<Output>(&envelope.message)) {
    if (frame.size() <= kNumberSize) return std::nullopt;
    *output = {read_number(frame), frame[kNumberSize] == 0 ? Stream::kOut : Stream::kErr,
               std::string(frame.substr(kNumberSize + 1))};
    return envelope;
  }
  try {
    const Json packed = Json::from_cbor(frame);
    std::visit([&](auto& message) { unpack(packed, message); }, envelope.message);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  return envelope;
}

std::string encode_discovery(const Result<Machine>& discovery) {
  std::string bytes;
  Json::to_cbor(pack(discovery ? Discovery(*discovery) : Discovery(discovery.error())), bytes);
  return bytes;
}

std::optional<Result<Machine>> decode_discovery(std::string_view bytes) {
  Discovery discovery;
  try {
    unpack(Json::from_cbor(bytes), discovery);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  return std::visit([](auto& held) { return Result<Machine>(std::move(held)); }, discovery);
}

}  // namespace dlrun
