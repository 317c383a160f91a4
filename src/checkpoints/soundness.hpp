#pragma once

// Whether a committed checkpoint can be trusted, which run it belongs to, and which one a run resumes from. Python's
// standalone client has a copy of these rules; tests/e2e/save_cases.json holds both to the same results.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoints/records.hpp"

namespace dlrun {

// Best first. All but kSound are suspect.
enum class Soundness { kSound, kDiverged, kOddFiles };

Soundness soundness_of(const Summary& summary);

// Why it is suspect, fit to print. Empty if it is sound.
std::string suspicion_of(const Summary& summary);

// By sequence, then step, then name.
bool is_older(const Committed& left, const Committed& right);

// The order in which to try them: the run that saved last comes first, and within a run the soundest, then the newest.
std::vector<Committed> in_resume_order(std::vector<Committed> checkpoints);

// What to tell the user about resuming from `chosen`: the newer suspects passed over, another run that got further.
std::vector<std::string> explain_resume(const Committed& chosen, const std::vector<Committed>& checkpoints);

Totals totals_of(const Files& files);

// Which ranks have a file of their own in a checkpoint, going by the numbers in the names of those that hold data.
class RankFiles {
 public:
  RankFiles() = default;
  explicit RankFiles(int world_size) : world_size_(world_size) {}

  void add(const Files& files);

  // Such as "it has no data in 'shard*.pt' from rank 3". Empty unless every rank had such a file in `before`, and only
  // some have one here.
  std::string lack_since(const RankFiles& before) const;

 private:
  struct Series {
    std::string shown;    // A name with a star for the number.
    std::set<int> ranks;  // The world size stands for any higher number.
  };

  int world_size_ = 0;
  std::map<std::string, Series> series_;  // By the name without its numbers.
};

struct Judged {
  Assessment assessment;
  std::vector<std::string> warnings;  // For once it is committed.
};

// Compares a save with the `earlier` checkpoints. `resumed` is the one that its job was given, if any, and
// `lack_of_ranks` comes from RankFiles.
Judged assess_save(const Committed& save, const std::vector<Committed>& earlier, std::string_view resumed,
                   const std::string& lack_of_ranks);

}  // namespace dlrun
