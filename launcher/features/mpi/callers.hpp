#pragma once

#include <string>

namespace dlrun {

struct CallerVerdict {
  bool is_admitted = false;
  std::string remark;  // For the user; mostly empty.
};

// Whether a loopback connection comes from this user. Neither PMI nor PMIx has any proof of its own.
CallerVerdict judge_caller(int socket);

}  // namespace dlrun
