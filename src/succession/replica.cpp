#include "succession/replica.hpp"

#include <algorithm>

#include "base/limits.hpp"

namespace dlrun {

void Replica::append(LogEntry entry) {
  constexpr std::int64_t kMostBytes = std::int64_t{64} << 20U;
  constexpr std::int64_t kOverhead = 128;
  log.push_back(std::move(entry));
  while (log.size() > 1 && log_end() - log.front().offset + kOverhead * std::ssize(log) > kMostBytes) log.pop_front();
}

void Replica::apply(Replicate update) {
  if (update.replaces_log) log.clear();
  for (LogEntry& entry : update.entries) append(std::move(entry));
  if (!update.position) return;
  position = *update.position;
  if (update.launch) launch = std::move(*update.launch);
  if (update.succession) succession = std::move(*update.succession);
  journal.resize(std::min(update.journal_from, journal.size()));
  journal += update.journal;
}

std::int64_t next_term(std::int64_t term, int agent) { return (term / kMaxHosts + 1) * kMaxHosts + agent; }

std::size_t votes_needed(const Electorate& voters, Quorum quorum) {
  return quorum == Quorum::kHalf ? (voters.size() + 1) / 2 : voters.size() / 2 + 1;
}

bool has_votes(const std::vector<Electorate>& electorates, Quorum quorum, const std::function<bool(int)>& votes) {
  return std::ranges::all_of(electorates, [&](const Electorate& voters) {
    const std::size_t count = std::ranges::count_if(voters, votes, &Voter::agent);
    return count >= votes_needed(voters, quorum);
  });
}

}  // namespace dlrun
