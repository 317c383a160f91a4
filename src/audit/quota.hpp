// Chooses the conflicts that are listed: the first ones, and after those only the first of each new kind. So a long
// series of similar paths does not hide what a job does at its end.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>

#include "audit/folding.hpp"

namespace dlrun {

class ConflictQuota {
 public:
  static constexpr std::size_t kFirst = 1000;
  static constexpr std::size_t kLateKinds = 100;

  bool admit(std::string_view path) {
    if (admitted_ == kFirst + kLateKinds) return false;
    const bool is_new_kind = shapes_.insert(std::hash<std::string>()(shape_of(path))).second;
    if (admitted_ >= kFirst && !is_new_kind) return false;
    ++admitted_;
    return true;
  }

 private:
  std::size_t admitted_ = 0;
  std::set<std::size_t> shapes_;  // Hashes.
};

}  // namespace dlrun
