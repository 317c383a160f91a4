#pragma once

// Any struct of numbers, strings, lists, optionals and variants as bytes; codec.hpp describes them.

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/environment.hpp"

namespace dlrun::packing {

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

// Calls `use` with all the fields of a struct, so that a new field cannot be left out of its encoding.
template <typename Struct, typename Use>
void with_fields([[maybe_unused]] Struct& value, Use use) {
  constexpr std::size_t kCount = count_fields<std::remove_const_t<Struct>>();
  // clang-format off
  if constexpr (kCount == 0) { use(); }
  else if constexpr (kCount == 1) { auto& [a] = value; use(a); }
  else if constexpr (kCount == 2) { auto& [a, b] = value; use(a, b); }
  else if constexpr (kCount == 3) { auto& [a, b, c] = value; use(a, b, c); }
  else if constexpr (kCount == 4) { auto& [a, b, c, d] = value; use(a, b, c, d); }
  else if constexpr (kCount == 5) { auto& [a, b, c, d, e] = value; use(a, b, c, d, e); }
  else if constexpr (kCount == 6) { auto& [a, b, c, d, e, f] = value; use(a, b, c, d, e, f); }
  else if constexpr (kCount == 7) { auto& [a, b, c, d, e, f, g] = value; use(a, b, c, d, e, f, g); }
  else if constexpr (kCount == 8) { auto& [a, b, c, d, e, f, g, h] = value; use(a, b, c, d, e, f, g, h); }
  else if constexpr (kCount == 9) { auto& [a, b, c, d, e, f, g, h, i] = value;
    use(a, b, c, d, e, f, g, h, i); }
  else if constexpr (kCount == 10) { auto& [a, b, c, d, e, f, g, h, i, j] = value;
    use(a, b, c, d, e, f, g, h, i, j); }
  else if constexpr (kCount == 11) { auto& [a, b, c, d, e, f, g, h, i, j, k] = value;
    use(a, b, c, d, e, f, g, h, i, j, k); }
  else if constexpr (kCount == 12) { auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l); }
  else if constexpr (kCount == 13) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m); }
  else if constexpr (kCount == 14) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n); }
  else if constexpr (kCount == 15) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o); }
  else if constexpr (kCount == 16) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p); }
  else if constexpr (kCount == 17) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q); }
  else if constexpr (kCount == 18) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r); }
  else if constexpr (kCount == 19) { auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s] = value;
    use(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s); }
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

template <typename Value>
concept Set = std::is_same_v<typename Value::key_type, typename Value::value_type>;

template <typename Value>
concept Parsed = requires(Value value) {
  Value::parse(value.text());
};

// Seven bits a byte, the lowest first. The top bit says that more follow.
inline void put_number(std::string& bytes, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  bytes += static_cast<char>(number);
}

// Once it has met bytes that are missing or wrong, it gives only zeros and empty strings.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t number() {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      number |= (byte & 0x7fU) << shift;
      if (byte < 0x80) return number;
    }
    return fail();
  }

  std::size_t number_below(std::size_t limit) {
    const std::uint64_t found = number();
    return found < limit ? found : fail();
  }

  // Of things that take at least a byte each.
  std::size_t count() {
    const std::uint64_t found = number();
    return found <= rest_.size() ? found : fail();
  }

  std::string_view text() {
    const std::size_t size = count();
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return text;
  }

  bool has_failed() const { return has_failed_; }
  bool has_read_all() const { return !has_failed_ && rest_.empty(); }

 private:
  std::size_t fail() {
    rest_ = {};
    has_failed_ = true;
    return 0;
  }

  std::string_view rest_;
  bool has_failed_ = false;
};

template <typename Value>
void pack(std::string& bytes, const Value& value) {
  if constexpr (std::is_floating_point_v<Value>) {
    put_number(bytes, std::bit_cast<std::uint64_t>(value));
  } else if constexpr (Scalar<Value>) {
    put_number(bytes, static_cast<std::uint64_t>(value));
  } else if constexpr (std::is_same_v<Value, std::string>) {
    put_number(bytes, value.size());
    bytes += value;
  } else if constexpr (Parsed<Value>) {
    pack(bytes, value.text());
  } else if constexpr (Optional<Value>) {
    put_number(bytes, value.has_value());
    if (value) pack(bytes, *value);
  } else if constexpr (Variant<Value>) {
    put_number(bytes, value.index());
    std::visit([&](const auto& held) { pack(bytes, held); }, value);
  } else if constexpr (std::is_same_v<Value, Environment>) {
    put_number(bytes, value.size());
    for (const auto& [name, text] : value) {
      pack(bytes, name);
      pack(bytes, text);
    }
  } else if constexpr (List<Value> || Set<Value>) {
    put_number(bytes, value.size());
    for (const auto& item : value) pack(bytes, item);
  } else {
    with_fields(value, [&](const auto&... fields) { (pack(bytes, fields), ...); });
  }
}

template <typename Value>
void unpack(Reader& reader, Value& value);

template <typename Holder, typename Kind>
Holder unpack_as(Reader& reader) {
  Kind held{};
  unpack(reader, held);
  return held;
}

// `Holder` is that variant, or derives from it.
template <typename Holder, typename... Kinds>
Holder unpack_kind(Reader& reader, std::size_t kind, const std::variant<Kinds...>& /*which*/) {
  static constexpr std::array<Holder (*)(Reader&), sizeof...(Kinds)> kReaders{unpack_as<Holder, Kinds>...};
  return kReaders.at(kind)(reader);
}

template <typename Value>
void unpack(Reader& reader, Value& value) {
  if constexpr (std::is_floating_point_v<Value>) {
    value = std::bit_cast<Value>(reader.number());
  } else if constexpr (Scalar<Value>) {
    value = static_cast<Value>(reader.number());
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value = reader.text();
  } else if constexpr (Parsed<Value>) {
    value = Value::parse(reader.text()).value_or(Value());
  } else if constexpr (Optional<Value>) {
    value.reset();
    if (reader.number_below(2) == 1) unpack(reader, value.emplace());
  } else if constexpr (Variant<Value>) {
    value = unpack_kind<Value>(reader, reader.number_below(std::variant_size_v<Value>), value);
  } else if constexpr (std::is_same_v<Value, Environment>) {
    for (std::size_t left = reader.count(); left > 0 && !reader.has_failed(); --left) {
      const std::string name(reader.text());
      value[name] = reader.text();
    }
  } else if constexpr (List<Value>) {
    for (std::size_t left = reader.count(); left > 0 && !reader.has_failed(); --left) {
      unpack(reader, value.emplace_back());
    }
  } else if constexpr (Set<Value>) {
    std::vector<typename Value::value_type> items;
    unpack(reader, items);
    value = {items.begin(), items.end()};
  } else {
    with_fields(value, [&](auto&... fields) { (unpack(reader, fields), ...); });
  }
}

template <typename Value>
std::string to_bytes(const Value& value) {
  std::string bytes;
  pack(bytes, value);
  return bytes;
}

// Absent unless `bytes` hold exactly one.
template <typename Value>
std::optional<Value> from_bytes(std::string_view bytes) {
  Value value;
  Reader reader(bytes);
  unpack(reader, value);
  if (!reader.has_read_all()) return std::nullopt;
  return value;
}

}  // namespace dlrun::packing
