#include "agent/rank_input.hpp"

#include <unistd.h>

#include <cerrno>

namespace dlrun {

RankInput::RankInput(Descriptor pipe, std::function<void()> on_taken)
    : pipe_(std::move(pipe), [this] { write(); }), on_taken_(std::move(on_taken)) {}

void RankInput::feed(std::string bytes) {
  if (bytes.empty()) pipe_ = {};
  unwritten_ = std::move(bytes);
  write();
}

void RankInput::write() {
  if (!pipe_ || unwritten_.empty()) return;
  const ssize_t count = ::write(pipe_.descriptor(), unwritten_.data(), unwritten_.size());
  if (count < 0 && errno != EAGAIN) {
    pipe_ = {};
    return;
  }
  if (count > 0) unwritten_.erase(0, count);
  pipe_.want({.write = !unwritten_.empty()});
  if (unwritten_.empty()) on_taken_();
}

}  // namespace dlrun
