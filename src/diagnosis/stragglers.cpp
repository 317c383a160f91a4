#include "diagnosis/stragglers.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/stacks.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kSlices = 10;
constexpr std::size_t kOddSlices = 1;
constexpr int kFineSlices = kSlices + 2;
constexpr int kRoundsPerFineRound = 12;  // For each scale. In a large job chance gives hints all the time.
constexpr int kLeastShare = 10;          // In percent, as the next.
constexpr int kLeastShareInSlice = 4;
constexpr std::size_t kMostStragglers = 64;
constexpr Milliseconds kInspectionLimit = 5 * kSecond;
constexpr Milliseconds kTimeAfterAcquittal = 10 * kMinute;

// The upper one, so that half the ranks may be slow.
template <typename Number>
Number median_of(std::vector<Number> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// By the script's own line: the share of the samples there, and the commonest stack.
std::map<std::string, std::pair<double, const StackSamples*>> shares_by_line(const RankView& view) {
  double total = 0;
  for (const StackSamples& samples : view.profile) total += samples.count;
  std::map<std::string, std::pair<double, const StackSamples*>> shares;
  for (const StackSamples& samples : view.profile) {
    if (samples.stack.empty()) continue;
    // A framework's loop has one line of the script for all that it does.
    auto& [share, commonest] = shares[describe(own_frame(samples.stack)) + activity_of(samples.stack)];
    share += samples.count / total;
    if (commonest == nullptr || samples.count > commonest->count) commonest = &samples;
  }
  return shares;
}

std::vector<Frame> stack_of_extra_time(const RankView& slow, const RankView& peer) {
  const auto usual = shares_by_line(peer);
  double most = kLeastShareInSlice / 100.0;
  std::vector<Frame> stack;
  for (const auto& [line, own] : shares_by_line(slow)) {
    const double extra = own.first - (usual.contains(line) ? usual.at(line).first : 0);
    if (extra <= most) continue;
    most = extra;
    stack = own.second->stack;
  }
  return stack;
}

// Under NCCL a rank's CPU runs ahead of its GPU. One that is late with its calls delays nobody while its GPU has work.
bool is_hidden_behind_gpu(const RankView& slow) {
  return slow.gpu_busy_percent > 100 - kLeastShareInSlice && slow.gpu_trouble.empty();
}

// Under DDP's Join, a rank that has run out of data does nothing but wait.
bool has_joined(const RankView& peer) {
  const auto is_join = [](const Frame& frame) {
    return frame.file.ends_with("/torch/distributed/algorithms/join.py") && frame.function == "__exit__";
  };
  return std::ranges::any_of(peer.profile,
                             [&](const StackSamples& it) { return std::ranges::any_of(it.stack, is_join); });
}

std::string describe_reason(const Straggler& straggler) {
  std::string text;
  if (!straggler.frames.empty()) {
    const std::string activity = activity_of(straggler.frames);
    text = format("; the extra time goes to {}{}", activity.empty() ? "" : activity + ", at ",
                  describe(own_frame(straggler.frames)));
  }
  return straggler.gpu_trouble.empty() ? text : format("{}; {}", text, straggler.gpu_trouble);
}

std::string describe_together(const std::vector<int>& ranks, const Straggler& first) {
  return format("{} on {} {} the others waiting for {:.0f}% of each step{}", describe_ranks(ranks), first.host,
                ranks.size() == 1 ? "keeps" : "keep", 100 * first.share_of_step, describe_reason(first));
}

}  // namespace

std::string describe(const Straggler& straggler) { return describe_together({straggler.rank}, straggler); }

Stragglers::Stragglers(const Plan& plan) : plan_(plan), scales_{{1}, {4}, {16}} {}

void Stragglers::on_shares(const std::vector<WaitingShares>& shares, bool has_moved, Milliseconds now) {
  fine_rounds_ = wants_fine_samples() ? fine_rounds_ + 1 : 0;
  fine_rounds_left_ = std::max(0, fine_rounds_left_ - 1);
  std::vector<int> percents(plan_.world_size, WaitingShares::kUnknown);
  for (const auto& [first_rank, own] : shares) {
    if (first_rank >= 0 && first_rank + own.size() <= percents.size())
      std::ranges::copy(own, percents.begin() + first_rank);
  }
  const bool is_whole = std::ranges::count(percents, WaitingShares::kUnknown) == 0;
  for (Scale& scale : scales_) {
    if (!is_whole) {
      scale = {scale.rounds_in_slice};
      continue;
    }
    scale.sums.resize(percents.size());
    std::ranges::transform(scale.sums, percents, scale.sums.begin(), std::plus());
    scale.has_moved |= has_moved;
    if (++scale.rounds < scale.rounds_in_slice) continue;
    Percents& slice = scale.slices.emplace_back();
    for (const int sum : std::exchange(scale.sums, {})) slice.push_back(static_cast<std::uint8_t>(sum / scale.rounds));
    if (!std::exchange(scale.has_moved, false)) slice.clear();
    scale.rounds = 0;
    if (scale.slices.size() > kSlices) scale.slices.pop_front();
    if (scale.slices.size() == kSlices && !suspicion_ && found_.size() < kMostStragglers) look_for_suspects(scale, now);
  }
}

void Stragglers::look_for_suspects(const Scale& scale, Milliseconds now) {
  std::vector<std::size_t> late_slices(plan_.world_size);
  std::vector<int> waiting(plan_.world_size);
  int slices = 0;
  for (const Percents& slice : scale.slices) {
    if (slice.empty()) continue;
    ++slices;
    const int usual = median_of(slice);
    for (std::size_t rank = 0; rank < slice.size(); ++rank) {
      waiting[rank] += slice[rank];
      if (usual - slice[rank] >= kLeastShareInSlice) ++late_slices[rank];
    }
  }
  if (slices == 0) return;
  for (int& sum : waiting) sum /= slices;
  const int usual = median_of(waiting);
  std::vector<int> suspects;
  for (int rank = 0; rank < plan_.world_size; ++rank) {
    if (late_slices[rank] + kOddSlices < kSlices || usual - waiting[rank] < kLeastShare) continue;
    if (left_alone_.contains(rank) && now < left_alone_.at(rank)) continue;
    if (suspects.empty() || &plan_.node_of(rank) == &plan_.node_of(suspects[0])) suspects.push_back(rank);
  }
  if (suspects.empty()) return;
  // The longest slices have enough samples in any case.
  if (&scale == &scales_.back() || fine_rounds_ >= std::ssize(scale.slices) * scale.rounds_in_slice) {
    suspicion_ = {std::move(suspects), std::move(waiting), scale.rounds_in_slice * kCountInterval};
  } else if (Milliseconds& ignored_until = hints_ignored_[scale.rounds_in_slice]; now >= ignored_until) {
    const int rounds = kFineSlices * scale.rounds_in_slice;
    fine_rounds_left_ = std::max(fine_rounds_left_, rounds);
    ignored_until = now + kCountInterval * kRoundsPerFineRound * rounds;
  }
}

std::optional<Inspect> Stragglers::take_request() {
  if (!suspicion_ || suspicion_->is_asking) return std::nullopt;
  suspicion_->is_asking = true;
  Inspect request{.limit = kInspectionLimit, .ranks = {suspicion_->ranks[0]}, .with_collectives = !suspicion_->peer};
  if (!suspicion_->peer) return request;
  request.ranks.push_back(*suspicion_->peer);
  std::ranges::sort(request.ranks);
  request.profile_time = 2 * suspicion_->slice;
  request.limit += request.profile_time;
  return request;
}

// Ranks that make no collectives together may differ as they like.
void Stragglers::choose_peer(const Inspection& inspection) {
  const int suspect = suspicion_->ranks[0];
  const std::vector<int>& waiting = suspicion_->waiting;
  std::set<int> members;
  for (const CollectiveRecord& record : inspection.collectives) {
    std::set<int> groups;
    for (std::size_t index = record.calls.size() / 2; index < record.calls.size(); ++index)
      groups.insert(record.kinds[record.calls[index].kind].group);
    for (const int group : groups)
      std::ranges::copy(ranks_in(record.groups[group].members), std::inserter(members, members.end()));
  }
  std::vector<std::pair<int, int>> by_waiting;
  for (const int rank : members) by_waiting.emplace_back(waiting[rank], rank);
  if (by_waiting.empty()) return;
  const auto [share, peer] = median_of(std::move(by_waiting));
  if (share - waiting[suspect] >= kLeastShare) suspicion_->peer = peer;
}

std::optional<std::string> Stragglers::on_inspection(const Inspection& inspection, Milliseconds now) {
  const bool had_peer = suspicion_->peer.has_value();
  suspicion_->is_asking = false;
  if (!had_peer) choose_peer(inspection);
  if (!had_peer && suspicion_->peer) return std::nullopt;

  const Suspicion suspicion = *std::exchange(suspicion_, std::nullopt);
  for (const int rank : suspicion.ranks) left_alone_[rank] = now + kTimeAfterAcquittal;
  if (!had_peer) return std::nullopt;
  const RankView* slow = inspection.view_of(suspicion.ranks[0]);
  const RankView* peer = inspection.view_of(*suspicion.peer);
  const auto frames = slow != nullptr && peer != nullptr ? stack_of_extra_time(*slow, *peer) : std::vector<Frame>();
  if (const std::string activity = activity_of(frames); !activity.empty() && activity != "loading data")
    return std::nullopt;
  if ((!frames.empty() && is_hidden_behind_gpu(*slow)) || (peer != nullptr && has_joined(*peer))) return std::nullopt;
  for (const int rank : suspicion.ranks) {
    left_alone_[rank] = std::numeric_limits<Milliseconds>::max();
    const double share = (suspicion.waiting[*suspicion.peer] - suspicion.waiting[rank]) / 100.0;
    found_.push_back({rank, plan_.node_of(rank).host, share});
  }
  fine_rounds_left_ = 0;
  hints_ignored_.clear();  // The next node's straggler need not wait.
  Straggler& first = found_[found_.size() - suspicion.ranks.size()];
  first.frames = frames;
  if (slow != nullptr) first.gpu_trouble = slow->gpu_trouble;
  return describe_together(suspicion.ranks, first);
}

}  // namespace dlrun
