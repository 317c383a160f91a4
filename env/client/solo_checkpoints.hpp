#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "client/backend.hpp"
#include "output/lease.hpp"

namespace dlrun::client {

// The checkpoints of a world of one. It holds the directory's claim while any is open. A forked child never gets here.
class SoloCheckpoints {
 public:
  explicit SoloCheckpoints(const Identity& identity) : identity_(identity) {}

  Outcome<std::unique_ptr<Work>> begin(std::int64_t step);

 private:
  class Save;

  // Returns the new checkpoint's sequence number. Each success is matched by one leave.
  Outcome<std::int64_t> enter();
  void leave();

  const Identity& identity_;
  std::mutex mutex_;
  std::shared_ptr<Lease> claim_;
  int open_ = 0;
  std::int64_t last_sequence_ = 0;
};

}  // namespace dlrun::client
