#include "services/store/replies.hpp"

#include <algorithm>

namespace dlrun::store {
namespace {

constexpr std::size_t kLargestCopied = 512;
constexpr std::size_t kFullPiece = std::size_t{64} << 10U;  // A piece is freed only when all of it has been sent.

}  // namespace

void Replies::add_string(std::string_view bytes) {
  add_integer<std::uint64_t>(bytes.size());
  copy(bytes);
}

void Replies::add_value(const std::shared_ptr<Value>& value) {
  if (value->bytes.size() <= kLargestCopied) return add_string(value->bytes);
  add_integer<std::uint64_t>(value->bytes.size());
  pieces_.push_back({value, true});
  size_ += value->bytes.size();
}

std::size_t Replies::peek(std::span<std::string_view> pieces, std::size_t most) const {
  std::size_t count = 0;
  for (auto piece = pieces_.begin(); piece != pieces_.end() && count < pieces.size() && most > 0; ++piece) {
    pieces[count] = std::string_view(piece->value->bytes).substr(count == 0 ? sent_ : 0, most);
    most -= pieces[count++].size();
  }
  return count;
}

void Replies::remove(std::size_t count) {
  size_ -= count;
  sent_ += count;
  while (!pieces_.empty() && sent_ >= pieces_.front().value->bytes.size()) {
    sent_ -= pieces_.front().value->bytes.size();
    if (!pieces_.front().is_shared) copied_ -= pieces_.front().value->bytes.size();
    pieces_.pop_front();
  }
}

void Replies::copy(std::string_view bytes) {
  if (bytes.empty()) return;
  if (pieces_.empty() || pieces_.back().is_shared || pieces_.back().value->bytes.size() >= kFullPiece) {
    pieces_.push_back({std::make_shared<Value>(Value{{}, Charge(budget_, 2 * kOverhead)}), false});
  }
  Value& last = *pieces_.back().value;
  last.bytes += bytes;
  last.charge.add(bytes.size());
  copied_ += bytes.size();
  size_ += bytes.size();
}

}  // namespace dlrun::store
