#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "services/store/limits.hpp"

namespace dlrun::store {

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
