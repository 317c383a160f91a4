#pragma once

// The requests of PyTorch's TCPStore. Each is an opcode byte and its arguments, with no overall length: integers in
// the host's byte order, and keys and values as a 64-bit length and the bytes.
//
// Since PyTorch 2.2 a connection begins with kValidate. Before that there was no such operation, and every opcode was
// lower by one; that is the old dialect. 1.13 and 2.0 differ from 2.1 in giving kDelete the opcode of kAppend.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "services/store/fault.hpp"
#include "services/store/limits.hpp"

namespace dlrun::store {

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

}  // namespace dlrun::store
