#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "client/failure.hpp"
#include "client/identity.hpp"

namespace dlrun::client {

// The directories that are made or looked for at first use. Each is null where there is none, or else lasts as long as
// the process. Nothing here takes a lock, since the work can be slow and a fork must not wait for it.
class Places {
 public:
  explicit Places(const Identity& identity) : identity_(identity) {}

  Outcome<const char*> rank_dir();
  Outcome<const char*> scratch();
  Outcome<const char*> resume_from();

 private:
  const Identity& identity_;
  std::atomic<bool> has_rank_dir_ = false;
  std::atomic<const std::optional<std::string>*> latest_ = nullptr;
};

}  // namespace dlrun::client
