#include "features/mpi/init_tracker.hpp"

#include <climits>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeout = kMinute;

constexpr const char* kAllOrNone =
    "every rank must start MPI, or none; with DLRUN_MPI=none, each process that does is a world of its own";

}  // namespace

InitTracker::InitTracker(const NodeContext& context)
    : context_(context), ranks_(context.node.workers), timeout_([this] { name_late_ranks(); }) {}

void InitTracker::on_init(int local_rank, const std::string& protocol) {
  Rank& rank = ranks_.at(local_rank);
  if (std::exchange(rank.is_inside, true)) {
    return blame(local_rank, "called MPI_Init in a second process before its first had called MPI_Finalize",
                 "the first may have crashed; or a child, such as a data loader that was started with 'spawn', imports "
                 "mpi4py.MPI again");
  }
  rank.protocol = protocol;
  if (++rank.rounds <= round_.number) return judge(local_rank);
  begin({rank.rounds, std::to_string(context_.node.first_rank + local_rank), protocol});
  if (context_.world.hosts.size() > 1)
    context_.send_to_peer("mpi", 0, {"begun", std::to_string(round_.number), round_.first_rank, protocol});
}

void InitTracker::on_finalize(int local_rank) { ranks_.at(local_rank).is_inside = false; }

void InitTracker::on_exit(int local_rank, int wait_status) {
  Rank& rank = ranks_.at(local_rank);
  rank.has_exited = true;
  rank.has_failed = wait_status != 0;
  judge(local_rank);
}

void InitTracker::on_peer_message(const PeerMessage& message) {
  const Fields& fields = message.fields;
  if (fields.size() != 4) return;
  const int number = parse_in_range(fields[1], 0, INT_MAX).value_or(0);
  if (fields[0] == "round" && number > round_.number) begin({number, fields[2], fields[3]});
  if (fields[0] == "begun" && number > announced_) {
    announced_ = number;
    context_.send_to_peer("mpi", kEveryNode, {"round", fields[1], fields[2], fields[3]});
  }
  // Two nodes may each have begun the round by themselves.
  if (fields[0] == "round" && number == round_.number && fields[3] != round_.protocol)
    begin({number, fields[2], fields[3]});
}

void InitTracker::begin(Round round) {
  round_ = std::move(round);
  timeout_.start(kTimeout);
  for (int local_rank = 0; local_rank < std::ssize(ranks_); ++local_rank) judge(local_rank);
}

void InitTracker::judge(int local_rank) {
  const Rank& rank = ranks_[local_rank];
  // A failure ends the job anyway, and says more. In a world of one, nobody waits.
  if (rank.has_failed || context_.world.size == 1) return;
  if (rank.has_exited && rank.is_inside) {
    blame(local_rank, "exited with status 0 after MPI_Init, without calling MPI_Finalize",
          "the other ranks could wait for it for ever; call MPI_Finalize, or exit with another status on an error");
  } else if (rank.has_exited && rank.rounds < round_.number) {
    blame(local_rank,
          format("exited with status 0 without calling MPI_Init{}, in which rank {} waits for it",
                 rank.rounds > 0 ? " again" : "", round_.first_rank),
          kAllOrNone);
  } else if (rank.rounds == round_.number && rank.protocol != round_.protocol) {
    blame(local_rank,
          format("uses an MPI library that speaks {}, but that of rank {} speaks {}", rank.protocol, round_.first_rank,
                 round_.protocol),
          "every rank must load the same MPI library");
  }
}

void InitTracker::name_late_ranks() const {
  std::vector<std::string> late;
  for (int local_rank = 0; local_rank < std::ssize(ranks_); ++local_rank) {
    if (ranks_[local_rank].rounds < round_.number)
      late.push_back(std::to_string(context_.node.first_rank + local_rank));
  }
  if (late.empty()) return;
  context_.report(Warning{format("rank {} has waited {} in MPI_Init for rank{} {} on {}; {}", round_.first_rank,
                                 describe_duration(kTimeout), late.size() > 1 ? "s" : "", join_briefly(late),
                                 context_.node.host, kAllOrNone)});
}

void InitTracker::blame(int local_rank, const std::string& fault, std::string hint) {
  if (std::exchange(has_blamed_, true)) return;
  const int rank = context_.node.first_rank + local_rank;
  context_.report(Aborted{rank, 1, "", fault, std::move(hint)});
}

}  // namespace dlrun
