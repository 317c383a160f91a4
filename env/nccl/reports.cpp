#include "nccl/reports.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::nccl {
namespace {

using client::as_failure;
using client::CallResult;

// So that the reports of 32,768 failing ranks still fit in one gather.
constexpr std::size_t kLongestProblem = 240;

std::string describe(const std::vector<Report>& reports, int rank) {
  return format("rank {} on {}", rank, printable(reports[rank].host));
}

std::string and_others(const std::vector<int>& ranks) {
  return ranks.size() == 1 ? "" : format(" and {}", count_of(std::ssize(ranks) - 1, "other rank"));
}

CallResult<> check_one_version(const std::vector<Report>& reports) {
  std::map<std::string, std::vector<int>> ranks_of;
  for (int rank = 0; rank < std::ssize(reports); ++rank) ranks_of[reports[rank].version].push_back(rank);
  if (ranks_of.size() == 1) return Done{};
  std::vector<std::string> groups;
  for (const auto& [version, ranks] : ranks_of) {
    groups.push_back(format("{} for {}{}", printable(version), describe(reports, ranks.front()), and_others(ranks)));
  }
  return as_failure(DLRUN_ERROR_CONFLICT, {"the ranks have different versions of NCCL: " + join(groups, "; "),
                                           "compare what ldd says of the program on those nodes"});
}

CallResult<> check_own_gpus(const std::vector<Report>& reports) {
  std::map<std::pair<std::string_view, std::string_view>, int> first_user;
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    const Report& report = reports[rank];
    const int first = first_user.try_emplace({report.nccl_host, report.gpu}, rank).first->second;
    if (first == rank || (report.may_share_gpu && reports[first].may_share_gpu)) continue;
    return as_failure(DLRUN_ERROR_CONFLICT,
                      {format("{} and {} both use {}, and NCCL needs a GPU for each rank", describe(reports, first),
                              describe(reports, rank), printable(report.gpu)),
                       "start one worker a GPU with dlrun -g, and leave CUDA_VISIBLE_DEVICES as dlrun sets it; "
                       "to rehearse on fewer GPUs, use --simulate"});
  }
  return Done{};
}

}  // namespace

std::string encode_report(const Report& report) {
  return encode_fields({report.host, report.problem.message.substr(0, kLongestProblem), report.problem.hint,
                        report.version, report.gpu, report.nccl_host, report.may_share_gpu ? "1" : "",
                        report.has_scalable_init ? "1" : "", report.id});
}

std::vector<Report> decode_reports(const Fields& parts) {
  constexpr std::size_t kFieldCount = 9;
  std::vector<Report> reports;
  reports.reserve(parts.size());
  for (const auto& part : parts) {
    const Fields fields = decode_fields(part).value_or(Fields());
    if (fields.size() < kFieldCount) {
      reports.push_back({"an unknown host", {"its report makes no sense"}});
    } else {
      reports.push_back({fields[0], Error{fields[1], fields[2]}, fields[3], fields[4], fields[5], fields[6] == "1",
                         fields[7] == "1", fields[8]});
    }
  }
  return reports;
}

CallResult<> check_no_problem(const std::vector<Report>& reports) {
  std::vector<int> failed;
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    if (!reports[rank].problem.message.empty()) failed.push_back(rank);
  }
  if (failed.empty()) return Done{};
  const Error& first = reports[failed.front()].problem;
  std::string message = format("{}: {}", describe(reports, failed.front()), printable(first.message));
  if (failed.size() > 1) message += format("; {} failed too", count_of(std::ssize(failed) - 1, "other rank"));
  return as_failure(DLRUN_ERROR_FAILED, {std::move(message), printable(first.hint)});
}

CallResult<> check_compatible(const std::vector<Report>& reports) {
  const auto versions = check_one_version(reports);
  return versions ? check_own_gpus(reports) : versions;
}

int count_roots(const std::vector<Report>& reports, int ranks_per_root) {
  if (!std::ranges::all_of(reports, &Report::has_scalable_init)) return 1;
  return static_cast<int>((std::ssize(reports) - 1) / ranks_per_root + 1);
}

// Where the ranks do not divide evenly, the first runs are one longer.
bool is_root(int rank, int ranks, int roots) {
  const int length = ranks / roots;
  const int in_longer_runs = ranks % roots * (length + 1);
  return rank < in_longer_runs ? rank % (length + 1) == 0 : (rank - in_longer_runs) % length == 0;
}

}  // namespace dlrun::nccl
