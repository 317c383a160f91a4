#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "services/store_limits.hpp"

namespace dlrun::store {

// The requests of PyTorch's TCPStore. Each is an opcode byte and its arguments, with no overall length: integers in
// the host's byte order, and keys and values as a 64-bit length and the bytes.
//
// Since PyTorch 2.2 a connection begins with kValidate. Before that there was no such operation, and every opcode was
// lower by one; that is the old dialect. 1.13 and 2.0 differ from 2.1 in giving kDelete the opcode of kAppend.

enum class Operation : std::uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCountKeys,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLength,
  kListKeys,
  kBarrier,
};

struct Request {
  Operation operation = Operation::kValidate;
  std::vector<std::string> strings;  // Keys and values, as they came.
  std::int64_t number = 0;
  Charge charge;
};

// Whether a connection that begins with this byte may be a store's client.
bool may_be_client(char first_byte);

// Puts one connection's requests together from pieces of any size, and looks at each byte once.
class RequestReader {
 public:
  explicit RequestReader(Budget& budget) : budget_(budget) {}

  // Takes bytes off `input` up to the end of a request; without one, it takes all. A limit is checked as soon as a
  // length shows it. After a fault the connection is of no more use.
  Result<std::optional<Request>, Fault> read(std::string_view& input);

  bool has_begun() const { return dialect_ != Dialect::kUnknown || request_; }

  // What has come is either a whole kDelete of PyTorch 1.13 or 2.0, or the beginning of 2.1's kAppend.
  bool may_hold_old_delete() const;
  Request take_old_delete();

 private:
  enum class Dialect { kUnknown, kOld, kCurrent };

  Result<Done, Fault> begin(unsigned char opcode);
  Result<Done, Fault> on_integer(std::uint64_t integer);
  Result<Done, Fault> on_magic(std::uint64_t integer);
  Result<Done, Fault> begin_string(std::uint64_t size);
  void advance();

  Budget& budget_;
  Dialect dialect_ = Dialect::kUnknown;
  std::optional<Request> request_;
  std::string_view shape_;     // The arguments still to come; see kShapes.
  std::string_view repeated_;  // Those that then follow `repeats_` more times.
  std::size_t repeats_ = 0;
  std::array<char, sizeof(std::uint64_t)> integer_{};
  std::size_t integer_size_ = 0;
  std::size_t string_left_ = 0;
};

// Shared between the store and the replies that carry it, so that a thousand readers cost one copy.
struct Value {
  std::string bytes;
  Charge charge;
};

// What is yet to be sent to one client.
class Replies {
 public:
  explicit Replies(Budget& budget) : budget_(budget) {}

  template <typename Integer>
  void add_integer(Integer integer) {
    copy({reinterpret_cast<const char*>(&integer), sizeof integer});
  }

  // Both put the length in front.
  void add_string(std::string_view bytes);
  void add_value(const std::shared_ptr<Value>& value);

  std::size_t size() const { return size_; }
  std::size_t size_of_copies() const { return copied_; }

  // Fills `pieces` with the first bytes, `most` at the most, and returns how many pieces that took.
  std::size_t peek(std::span<std::string_view> pieces, std::size_t most) const;
  void remove(std::size_t count);

 private:
  struct Piece {
    std::shared_ptr<Value> value;
    bool is_shared;
  };

  void copy(std::string_view bytes);

  Budget& budget_;
  std::list<Piece> pieces_;  // An empty list holds no memory, unlike a deque.
  std::size_t sent_ = 0;     // Of the first piece.
  std::size_t size_ = 0;
  std::size_t copied_ = 0;
};

}  // namespace dlrun::store
