// The check of the ranks at a size that no test can launch, through the real Coordinator.

#include "nccl/reports.hpp"

#include <doctest/doctest.h>

#include "base/format.hpp"
#include "coordinator/coordinator.hpp"

namespace dlrun::nccl {
namespace {

constexpr int kRanks = 32768;

// Each rank's reply.
std::vector<Fields> gather(int ranks, const std::function<std::string(int)>& data_of) {
  const JobSpec job;
  const Plan plan{{{.host = "n0", .workers = ranks}}, ranks};
  Coordinator coordinator(job, plan, 0);
  coordinator.open();
  for (int rank = ranks - 1; rank >= 0; --rank) {
    coordinator.on_calls(0, {0, {{rank, rank, {"gather", "a", "", "0", data_of(rank)}}}});
  }
  std::vector<Fields> replies(ranks);
  for (const auto& envelope : coordinator.context().take_envelopes()) {
    const auto& reply = std::get<Reply>(envelope.message);
    for (const auto client : reply.clients) replies[client] = reply.fields;
  }
  return replies;
}

std::vector<Report> gather_reports(const std::function<Report(int)>& report_of) {
  const auto replies = gather(kRanks, [&](int rank) { return encode_report(report_of(rank)); });
  CHECK(std::count(replies.begin() + 1, replies.end(), Fields{"ok", ""}) == kRanks - 1);
  REQUIRE(replies[0].at(0) == "ok");
  return decode_reports(decode_fields(replies[0].at(1)).value());
}

TEST_CASE("only rank 0 gets the reports, and finds the one shared GPU") {
  const auto reports = gather_reports([](int rank) {
    const int place = rank == kRanks - 1 ? rank - 1 : rank;
    return Report{.host = format("n{}", rank / 8), .gpu = format("GPU-{}", place), .has_scalable_init = true};
  });
  CHECK(static_cast<bool>(check_no_problem(reports)));
  CHECK(check_compatible(reports).error().message.starts_with(
      "rank 32766 on n4095 and rank 32767 on n4095 both use GPU-32766"));
  CHECK(count_roots(reports, 256) == 128);
}

TEST_CASE("the reports still fit when every rank has a long error") {
  const auto reports = gather_reports([](int) {
    return Report{std::string(64, 'h'), {std::string(1000, 'x'), std::string(120, 'y')}};
  });
  CHECK(check_no_problem(reports).error().message.find("; 32767 other ranks failed too") != std::string::npos);
}

TEST_CASE("a gather past the limit is refused on every rank") {
  for (const auto& reply : gather(2, [](int) { return std::string(kMaxPayloadSize / 2, 'x'); })) {
    CHECK(reply.at(1) == "usage");
  }
}

TEST_CASE("a report that is cut short is that rank's problem") {
  const std::string whole = encode_report({"n1"});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK(check_no_problem(decode_reports({whole, whole.substr(0, size)})).error().message.starts_with("rank 1 "));
  }
}

TEST_CASE("the roots are the first ranks of runs that are as even as can be") {
  for (int ranks = 1; ranks < 40; ++ranks) {
    for (int roots = 1; roots <= ranks; ++roots) {
      int found = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        if (!is_root(rank, ranks, roots)) continue;
        CHECK(rank == found * (ranks / roots) + std::min(found, ranks % roots));
        ++found;
      }
      CHECK(found == roots);
    }
  }
}

}  // namespace
}  // namespace dlrun::nccl
