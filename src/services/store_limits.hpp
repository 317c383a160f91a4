#pragma once

#include <cstddef>
#include <string>
#include <utility>

namespace dlrun::store {

// Why a connection must end. The protocol has no way to tell the client.
struct Fault {
  enum class Kind {
    kOwnHello,  // A dlrun that looks for its peers at this port.
    kOtherProtocol,
    kUnknownOperation,
    kLongKey,
    kLargeValue,
    kManyKeys,
    kFull,
    kBacklog,
    kNotANumber,
  };

  Kind kind;
  std::string reason;  // Follows "because".
};

// "8 KiB", "100 bytes".
std::string describe_size(std::size_t bytes);

Fault value_too_large(const std::string& key, std::size_t size, std::size_t limit);
Fault store_full(std::size_t limit);

// PyTorch's own server has the same limits for keys and requests, and 8 MiB for a value.
struct Limits {
  std::size_t key = std::size_t{8} << 10U;
  std::size_t value = std::size_t{64} << 20U;
  std::size_t keys_per_request = std::size_t{1} << 17U;
  std::size_t keys = std::size_t{1} << 22U;
  std::size_t memory = std::size_t{2} << 30U;
  std::size_t backlog = std::size_t{64} << 20U;  // Of replies that a client has not taken when it asks for more.
};

// What holding one key or value costs beyond its bytes, roughly.
inline constexpr std::size_t kOverhead = 96;

// A full store still takes requests and gives replies of this size, so that clients can read and delete.
inline constexpr std::size_t kAlwaysAffordable = std::size_t{16} << 10U;

// The memory of one store: its data, the requests under way and the replies not yet sent.
struct Budget {
  Limits limits;
  std::size_t used = 0;

  bool is_exceeded() const { return used > limits.memory; }
};

// Counts against a budget for as long as it lives.
class Charge {
 public:
  explicit Charge(Budget& budget, std::size_t size = 0) : budget_(&budget) { add(size); }
  Charge(Charge&& other) noexcept : budget_(other.budget_), size_(std::exchange(other.size_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Charge() { budget_->used -= size_; }

  std::size_t size() const { return size_; }
  void add(std::size_t size) {
    size_ += size;
    budget_->used += size;
  }

 private:
  Budget* budget_;
  std::size_t size_ = 0;
};

}  // namespace dlrun::store
