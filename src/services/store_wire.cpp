#include "services/store_wire.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include "base/format.hpp"

namespace dlrun::store {
namespace {

// Each operation's arguments: k, a key; v, a value; n, a 64-bit number; w, a 32-bit one; m, the magic number; and *, a
// count of how often the rest comes.
constexpr std::array<std::string_view, 19> kShapes{"m",  "kv",  "kvv", "k", "kn", "*k", "*k", "", "k", "kv",
                                                   "*k", "*kv", "",    "w", "kv", "k",  "k",  "", "kn"};
static_assert(kShapes.size() == static_cast<std::size_t>(Operation::kBarrier) + 1);

constexpr std::uint32_t kMagic = 0x3C85F7CE;
constexpr auto kOldOpcodes = static_cast<unsigned char>(Operation::kCancelWait);

// dlrun's own links begin with this. The letter h stands for all but its first byte.
constexpr std::string_view kOwnHello{"dlrun\0", 6};

std::size_t width_of(char argument) {
  if (argument == 'h') return kOwnHello.size() - 1;
  return argument == 'm' || argument == 'w' ? sizeof(std::uint32_t) : sizeof(std::uint64_t);
}

Fault other_protocol() { return {Fault::Kind::kOtherProtocol, "it does not speak the store's protocol"}; }

}  // namespace

bool may_be_client(char first_byte) { return static_cast<unsigned char>(first_byte) < kOldOpcodes; }

Result<std::optional<Request>, Fault> RequestReader::read(std::string_view& input) {
  while (!request_ || !shape_.empty()) {
    if (input.empty()) return std::optional<Request>();
    Result<Done, Fault> step = Done{};
    std::size_t taken = 1;
    if (!request_) {
      step = begin(static_cast<unsigned char>(input[0]));
    } else if (string_left_ > 0) {
      taken = std::min(string_left_, input.size());
      request_->strings.back().append(input.data(), taken);
      string_left_ -= taken;
      if (string_left_ == 0) advance();
    } else {
      const std::size_t width = width_of(shape_[0]);
      taken = input.copy(&integer_[integer_size_], width - integer_size_);
      integer_size_ += taken;
      if (integer_size_ == width) {
        integer_size_ = 0;
        std::uint32_t word = 0;
        std::memcpy(&word, integer_.data(), sizeof word);
        step = on_integer(width == sizeof word ? word : std::bit_cast<std::uint64_t>(integer_));
      }
    }
    if (!step) return step.error();
    input.remove_prefix(taken);
  }
  return std::exchange(request_, std::nullopt);
}

bool RequestReader::may_hold_old_delete() const {
  return dialect_ == Dialect::kOld && request_ && request_->operation == Operation::kAppend && shape_ == "v" &&
         request_->strings.size() == 1 && integer_size_ == 0;
}

Request RequestReader::take_old_delete() {
  request_->operation = Operation::kDelete;
  return *std::exchange(request_, std::nullopt);
}

Result<Done, Fault> RequestReader::begin(unsigned char opcode) {
  request_.emplace(Request{.charge = Charge(budget_)});
  if (dialect_ == Dialect::kUnknown && opcode != 0) {
    if (opcode == kOwnHello[0]) {
      shape_ = "h";
      return Done{};
    }
    if (opcode >= kOldOpcodes) return other_protocol();
    dialect_ = Dialect::kOld;
  }
  const bool old = dialect_ == Dialect::kOld;
  if (opcode >= (old ? kOldOpcodes : kShapes.size())) {
    return Fault{Fault::Kind::kUnknownOperation,
                 format("it asked for operation {}, which this release of dlrun does not know", opcode)};
  }
  const std::size_t index = opcode + (old ? 1 : 0);
  request_->operation = static_cast<Operation>(index);
  shape_ = kShapes[index];
  return Done{};
}

Result<Done, Fault> RequestReader::on_integer(std::uint64_t integer) {
  switch (shape_[0]) {
    case 'h':
      return std::string_view(integer_.data(), width_of('h')) == kOwnHello.substr(1) ? Fault{Fault::Kind::kOwnHello}
                                                                                     : other_protocol();
    case 'm':
      return on_magic(integer);
    case 'k':
    case 'v':
      return begin_string(integer);
    case '*':
      if (integer > budget_.limits.keys_per_request) {
        return Fault{Fault::Kind::kManyKeys, format("it named {} keys in one request; the limit is {}", integer,
                                                    budget_.limits.keys_per_request)};
      }
      repeated_ = shape_.substr(1);
      repeats_ = integer;
      shape_ = shape_.substr(0, 1);
      break;
    default:
      request_->number = static_cast<std::int64_t>(integer);
  }
  advance();
  return Done{};
}

Result<Done, Fault> RequestReader::on_magic(std::uint64_t integer) {
  if (integer == kMagic) {
    dialect_ = Dialect::kCurrent;
    advance();
  } else if (dialect_ == Dialect::kUnknown) {
    // It was an old kSet, and these bytes are half of its key's length.
    dialect_ = Dialect::kOld;
    request_->operation = Operation::kSet;
    shape_ = kShapes[static_cast<std::size_t>(Operation::kSet)];
    integer_size_ = sizeof kMagic;
  } else {
    return other_protocol();
  }
  return Done{};
}

Result<Done, Fault> RequestReader::begin_string(std::uint64_t size) {
  const Limits& limits = budget_.limits;
  std::vector<std::string>& strings = request_->strings;
  if (shape_[0] == 'k' && size > limits.key) {
    return Fault{Fault::Kind::kLongKey,
                 format("it sent a key of {}; the limit is {}", describe_size(size), describe_size(limits.key))};
  }
  if (shape_[0] == 'v' && size > limits.value) {
    return value_too_large(request_->operation == Operation::kMultiSet ? strings.back() : strings[0], size,
                           limits.value);
  }
  request_->charge.add(size + kOverhead);
  if (request_->charge.size() > kAlwaysAffordable && budget_.is_exceeded()) return store_full(limits.memory);
  strings.emplace_back().reserve(size);
  string_left_ = size;
  if (size == 0) advance();
  return Done{};
}

void RequestReader::advance() {
  shape_.remove_prefix(1);
  if (!shape_.empty() || repeats_ == 0) return;
  --repeats_;
  shape_ = repeated_;
}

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
