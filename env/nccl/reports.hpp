#pragma once

// What the ranks tell rank 0, and what it concludes. Nothing here does I/O.

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "client/failure.hpp"

namespace dlrun::nccl {

// Ranks may have different releases of libdlrun, so the encoding only ever gains fields at its end.
struct Report {
  std::string host;
  Error problem;  // With an empty message if there is none. After one, the rest means nothing.
  std::string version;
  std::string gpu;
  std::string nccl_host;  // NCCL_HOSTID, else the real name of the machine.
  bool may_share_gpu = false;
  bool has_scalable_init = false;
  std::string id;  // From a root, in the second round.
};

std::string encode_report(const Report& report);
std::vector<Report> decode_reports(const Fields& parts);

// `reports` are by rank.
client::CallResult<> check_no_problem(const std::vector<Report>& reports);
client::CallResult<> check_compatible(const std::vector<Report>& reports);

// A root makes an id, and NCCL has a run of consecutive ranks meet there. It is the first rank of that run.
int count_roots(const std::vector<Report>& reports, int ranks_per_root);
bool is_root(int rank, int ranks, int roots);

}  // namespace dlrun::nccl
