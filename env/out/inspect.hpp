#pragma once

// The commands of dlrun-out that need no job. Each takes the words after its own, prints, and returns the exit status.

#include <string>
#include <vector>

namespace dlrun {

// DIR. Status 1 if nothing was committed, 2 if every checkpoint is damaged.
int run_latest(const std::vector<std::string>& arguments);

// DIR [--json]. It checks sizes but no hashes.
int run_ls(const std::vector<std::string>& arguments);

// DIR, which is an output directory or one checkpoint's folder. Status 1 on damage.
int run_verify(const std::vector<std::string>& arguments);

// DIR [--keep-last N] [--keep-best N:METRIC:min|max] [--dry-run].
int run_gc(const std::vector<std::string>& arguments);

}  // namespace dlrun
