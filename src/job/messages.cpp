#include "job/messages.hpp"

#include <memory>

namespace dlrun {

Message::Message() = default;
Message::Message(const Message& other) = default;
Message::Message(Message&& other) noexcept = default;
Message::~Message() = default;

// The variant's own assignments would double the time that this file takes to compile.
Message& Message::operator=(const Message& other) { return this == &other ? *this : *this = Message(other); }

Message& Message::operator=(Message&& other) noexcept {
  if (this == &other) return *this;
  std::destroy_at(this);
  return *std::construct_at(this, std::move(other));
}

}  // namespace dlrun
