// Where a job's time went. docs/record.md has the rules.
#pragma once

#include <array>

#include "record/history.hpp"

namespace dlrun {

enum class Use : std::uint8_t { kTraining, kQueued, kStart, kSaving, kDetection, kRestart, kRedone };

struct UseName {
  Use use;
  const char* key;    // In the report.
  const char* words;  // For people.
};

inline constexpr std::array<UseName, 7> kUses{{{Use::kTraining, "training", "training"},
                                               {Use::kQueued, "queued", "queued"},
                                               {Use::kStart, "start", "start-up"},
                                               {Use::kSaving, "saving", "saving"},
                                               {Use::kDetection, "detection", "stalled"},
                                               {Use::kRestart, "restart", "restarting"},
                                               {Use::kRedone, "redone", "redone work"}}};

struct Period {
  Span span;
  Use use = Use::kTraining;
};

struct Account {
  std::vector<Period> periods;  // From the job's beginning to its end, with no gap.
  Milliseconds total = 0;
  bool sees_saves = false;
  bool sees_training = false;
  bool has_lost_unseen_work = false;  // A script whose checkpoints dlrun does not see has been started again.
  bool was_interrupted = false;       // It has restarted or stalled.

  // Absent if it cannot be known. That time counts as training.
  std::optional<Milliseconds> time_of(Use use) const;
  // A program that has shown no training may have failed in its imports, so it is only said to have been running.
  std::string words_for(Use use) const;
};

Account account_for(const History& history);

// "0.4s", "12s", "9m31s", "2h05m".
std::string describe_roughly(Milliseconds span);

// "time: 10m00s in all; training 9m31s (95%), start-up 7.0s, ...", without the parts that took none.
std::string describe(const Account& account);

}  // namespace dlrun
