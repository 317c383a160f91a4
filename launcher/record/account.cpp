#include "record/account.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"

namespace dlrun {
namespace {

// The use of each moment. What is painted later covers what was there.
class Timeline {
 public:
  explicit Timeline(Span whole) : whole_(whole), uses_{{whole.begin, Use::kStart}} {}

  void paint(Span span, Use use) {
    const Milliseconds begin = std::max(span.begin, whole_.begin);
    const Milliseconds end = std::min(span.end, whole_.end);
    if (begin >= end) return;
    const auto next = uses_.upper_bound(end);
    const Use after = std::prev(next)->second;
    uses_.erase(uses_.lower_bound(begin), next);
    uses_[begin] = use;
    uses_[end] = after;
  }

  std::vector<Period> periods() const {
    std::vector<Period> periods;
    for (const auto& [begin, use] : uses_) {
      if (begin == whole_.end || (!periods.empty() && periods.back().use == use)) continue;
      if (!periods.empty()) periods.back().span.end = begin;
      periods.push_back({{begin, whole_.end}, use});
    }
    return periods;
  }

 private:
  Span whole_;
  std::map<Milliseconds, Use> uses_;  // From each time on.
};

// The pieces of work between checkpoints form a tree, as each goes on from one other. Those that the last does not
// build on were redone.
class WorkTree {
 public:
  void add(Span span) {
    pieces_.push_back({span, tip_});
    tip_ = static_cast<int>(pieces_.size()) - 1;
  }

  void save(const std::string& path) { saved_[path] = last_saved_ = tip_; }

  // A script with several trainings loads the last checkpoint of each. A path that is not known is taken for the
  // newest.
  void resume(const std::vector<std::string>& paths) {
    std::optional<int> newest;
    for (const auto& path : paths) {
      if (saved_.contains(path)) newest = std::max(newest.value_or(kRoot), saved_.at(path));
    }
    tip_ = last_saved_ = newest.value_or(last_saved_);
    for (const auto& path : paths) saved_.try_emplace(path, tip_);
  }

  void start_over() { tip_ = last_saved_ = kRoot; }

  void paint(Timeline& timeline) const {
    for (const Piece& piece : pieces_) timeline.paint(piece.span, Use::kRedone);
    for (int at = tip_; at != kRoot; at = pieces_[at].parent) timeline.paint(pieces_[at].span, Use::kTraining);
  }

 private:
  static constexpr int kRoot = -1;

  struct Piece {
    Span span;
    int parent = kRoot;
  };

  std::vector<Piece> pieces_;
  std::map<std::string, int> saved_;
  int tip_ = kRoot;
  int last_saved_ = kRoot;
};

bool has_failed(const PastAttempt& attempt) { return text_at(attempt.result, "status") == "failed"; }

bool has_surely_trained(const PastAttempt& attempt) {
  return attempt.is_followed || !attempt.checkpoints.empty() || text_at(attempt.result, "status") == "ok";
}

// Absent if it ended in its start-up. Ranks that are told to stop work on until their last save.
std::optional<Span> work_of(const PastAttempt& attempt, bool gives_signs, bool is_followed, bool is_last) {
  const bool is_in_start_up = is_followed ? !attempt.is_followed : gives_signs && !attempt.training;
  if (!attempt.launched || (is_in_start_up && !has_surely_trained(attempt))) return std::nullopt;
  const Milliseconds begin = attempt.training.value_or(*attempt.launched);
  Milliseconds end = attempt.ending && (has_failed(attempt) || !is_last) ? attempt.ending->begin : attempt.over;
  if (!attempt.checkpoints.empty()) end = std::max(end, attempt.checkpoints.back().saving.end);
  return Span{begin, std::max(begin, end)};
}

Span within(Span span, Span limits) { return {std::max(span.begin, limits.begin), std::min(span.end, limits.end)}; }

void paint_interruptions(const PastAttempt& attempt, bool is_last, Timeline& timeline) {
  const Span running{attempt.launched.value_or(attempt.began), attempt.over};
  for (const Span stall : attempt.stalls) timeline.paint(within(stall, running), Use::kDetection);
  if (attempt.ending && attempt.launched) {
    const Milliseconds end = is_last && has_failed(attempt) ? attempt.over : attempt.ending->end;
    timeline.paint(within({attempt.ending->begin, end}, running), Use::kDetection);
  }
  for (const auto& checkpoint : attempt.checkpoints) timeline.paint(within(checkpoint.saving, running), Use::kSaving);
}

}  // namespace

std::optional<Milliseconds> Account::time_of(Use use) const {
  if ((use == Use::kSaving && !sees_saves) || (use == Use::kRedone && has_lost_unseen_work)) return std::nullopt;
  Milliseconds sum = 0;
  for (const Period& period : periods) sum += period.use == use ? period.span.end - period.span.begin : 0;
  return sum;
}

std::string Account::words_for(Use use) const {
  return use == Use::kTraining && !sees_training ? "running" : kUses.at(static_cast<std::size_t>(use)).words;
}

Account account_for(const History& history) {
  const auto& attempts = history.attempts;
  const auto any = [&](const auto& test) { return std::any_of(attempts.begin(), attempts.end(), test); };
  const bool gives_signs = any([](const PastAttempt& it) { return it.training.has_value(); });
  const bool is_followed = any([](const PastAttempt& it) { return it.is_followed; });
  Account account{
      .total = history.time.end - history.time.begin,
      .sees_saves = is_followed || any([](const PastAttempt& it) { return !it.checkpoints.empty(); }),
      .was_interrupted = attempts.size() > 1 || any([](const PastAttempt& it) { return !it.stalls.empty(); })};
  account.sees_training = account.sees_saves || gives_signs;

  Timeline timeline(history.time);
  if (attempts.size() > 1)
    timeline.paint({attempts[0].ending ? attempts[0].ending->end : attempts[0].over, history.time.end}, Use::kRestart);
  WorkTree tree;
  bool has_worked = false;
  for (const PastAttempt& attempt : attempts) {
    if (account.sees_saves)
      attempt.resumed_from.empty() && has_surely_trained(attempt) ? tree.start_over()
                                                                  : tree.resume(attempt.resumed_from);
    const auto work = work_of(attempt, gives_signs, is_followed, &attempt == &attempts.back());
    if (!work) continue;
    account.has_lost_unseen_work |= std::exchange(has_worked, true) && !account.sees_saves;
    Milliseconds begin = work->begin;
    for (const auto& checkpoint : attempt.checkpoints) {
      tree.add({std::exchange(begin, checkpoint.saving.end), checkpoint.saving.end});
      tree.save(checkpoint.path);
    }
    tree.add({begin, work->end});
  }
  tree.paint(timeline);
  for (const PastAttempt& attempt : attempts) paint_interruptions(attempt, &attempt == &attempts.back(), timeline);
  for (const Span span : history.queued) timeline.paint(span, Use::kQueued);
  account.periods = timeline.periods();
  return account;
}

std::string describe_roughly(Milliseconds span) {
  const Milliseconds tenths = (span + 50) / 100;
  const Milliseconds seconds = (span + kSecond / 2) / kSecond;
  if (tenths < 100) return format("{}.{}s", tenths / 10, tenths % 10);
  if (seconds < 60) return format("{}s", seconds);
  if (seconds < 3600) return format("{}m{:02}s", seconds / 60, seconds % 60);
  return format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

std::string describe(const Account& account) {
  const Milliseconds training = account.time_of(Use::kTraining).value_or(0);
  std::string line =
      format("time: {} in all; {} {} ({}%)", describe_roughly(account.total), account.words_for(Use::kTraining),
             describe_roughly(training), 100 * training / std::max<Milliseconds>(account.total, 1));
  for (const auto& [use, key, words] : kUses) {
    const std::string time = describe_roughly(account.time_of(use).value_or(0));
    if (use != Use::kTraining && time != describe_roughly(0)) line += format(", {} {}", words, time);
  }
  return account.has_lost_unseen_work ? line + "; how much was redone is not known" : line;
}

}  // namespace dlrun
