#include "base/bytes.hpp"

#include <string_view>
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

}  // namespace

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex.append({kDigits[byte >> 4U], kDigits[byte & 15U]});
  return hex;
}

std::optional<std::string> from_hex(std::string_view hex) {
  const std::string lower = to_lower(hex);
  if (lower.size() % 2 != 0 || lower.find_first_not_of(kDigits) != std::string::npos) return std::nullopt;
  std::string bytes;
  for (hex = lower; !hex.empty(); hex.remove_prefix(2))
    bytes += static_cast<char>(kDigits.find(hex[0]) << 4U | kDigits.find(hex[1]));
  return bytes;
}

namespace {

constexpr std::size_t kLengthSize = 4;

std::optional<std::size_t> length_at(std::string_view bytes, std::size_t offset) {
  if (bytes.size() < offset + kLengthSize) return std::nullopt;
  return read_integer(bytes.substr(offset, kLengthSize));
}

}  // namespace

std::string encode_fields(const Fields& fields) {
  std::size_t size = kLengthSize;
  for (const auto& field : fields) size += kLengthSize + field.size();
  std::string bytes;
  bytes.reserve(size);
  append_integer(bytes, fields.size(), kLengthSize);
  for (const auto& field : fields) {
    append_integer(bytes, field.size(), kLengthSize);
    bytes += field;
  }
  return bytes;
}

Result<std::optional<Fields>> take_fields(std::string& buffer) {
  const std::optional<Fields> incomplete;
  const auto count = length_at(buffer, 0);
  if (!count) return incomplete;
  if (*count > kMaxFieldCount) return Error{format("a frame has {} fields; the limit is {}", *count, kMaxFieldCount)};

  std::vector<std::string_view> views;
  views.reserve(*count);
  std::size_t end = kLengthSize;
  while (views.size() < *count) {
    const auto length = length_at(buffer, end);
    if (!length) return incomplete;
    const std::size_t start = end + kLengthSize;
    if (start > kMaxFrameSize || *length > kMaxFrameSize - start) {
      return Error{format("a frame is larger than {} MiB", kMaxFrameSize >> 20U)};
    }
    end = start + *length;
    if (buffer.size() < end) return incomplete;
    views.emplace_back(buffer.data() + start, *length);
  }
  std::optional<Fields> fields(std::in_place, views.begin(), views.end());
  buffer.erase(0, end);
  return fields;
}

std::optional<Fields> decode_fields(std::string_view bytes) {
  const auto count = length_at(bytes, 0);
  if (!count) return std::nullopt;
  bytes.remove_prefix(kLengthSize);
  Fields fields;
  while (fields.size() < *count) {
    const auto length = length_at(bytes, 0);
    if (!length || *length > bytes.size() - kLengthSize) return std::nullopt;
    fields.emplace_back(bytes.substr(kLengthSize, *length));
    bytes.remove_prefix(kLengthSize + *length);
  }
  if (!bytes.empty()) return std::nullopt;
  return fields;
}

}  // namespace dlrun
