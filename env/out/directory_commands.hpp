#pragma once

// The commands that need no job. Each returns its exit status, or an error to print.

#include <string>

#include "base/result.hpp"
#include "out/arguments.hpp"

namespace dlrun::out {

// Status 1 if nothing was committed, 2 if every checkpoint is damaged.
Result<int> run_latest(const std::string& directory, const Arguments& arguments);

// It checks sizes but no hashes.
Result<int> run_ls(const std::string& directory, const Arguments& arguments);

// `directory` is an output directory or one checkpoint's folder. Status 1 on damage.
Result<int> run_verify(const std::string& directory, const Arguments& arguments);

Result<int> run_gc(const std::string& directory, const Arguments& arguments);

}  // namespace dlrun::out
