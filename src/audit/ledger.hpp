// Which ranks have changed which paths in one attempt. Its memory is bounded: it keeps a quota of conflicts for good,
// and of all other paths those that were changed last.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>
#include "audit/findings.hpp"
#include "plan/plan.hpp"
#include "protocol/writes.hpp"

namespace dlrun {

class Ledger {
 public:
  static constexpr std::size_t kMostBytes = std::size_t{16} << 20U;  // For the conflicts, and again for the others.

  // All that one rank has done to a path.
  struct Use {
    Volume volume = kNetworkVolume;
    int rank = 0;
    std::uint8_t changes = 0;       // Without the diverted ones.
    bool moved_to_private = false;  // It renamed the real file onto a diverted name.

    bool did(FileChange change) const { return (changes >> static_cast<unsigned>(change) & 1U) != 0; }
    // Whoever makes a folder does so for all.
    bool changed_file() const {
      return did(FileChange::kWrite) || did(FileChange::kRemove) || did(FileChange::kRenameAway) ||
             did(FileChange::kRenameOnto);
    }
    bool competes() const { return changed_file() || did(FileChange::kMissRemove) || did(FileChange::kMissRename); }
    // Ranks that all miss a file, as with `rm -f`, have changed nothing.
    bool clashes_with(const Use& other) const;
  };

  struct Entry {
    std::string path;
    std::vector<Use> uses;  // By rank.
    std::string new_path;   // Of its latest renaming.
    bool had_other_new_paths = false;
    bool is_conflict = false;
    bool is_kept = false;

    const Use* use_of(int rank) const;
    // The uses that meet another rank's in one file.
    std::vector<Use> rivals() const;
  };

  explicit Ledger(std::size_t most_bytes = kMostBytes) : most_bytes_(most_bytes) {}
  Ledger(const Ledger&) = delete;  // The index points into the lists.
  Ledger& operator=(const Ledger&) = delete;

  // Returns the path's entry if this has made it one of conflicts().
  const Entry* note(const Touch& touch);

  const Entry* find(std::string_view path) const;
  const std::list<Entry>& conflicts() const { return conflicts_; }
  const std::list<Entry>& others() const { return others_; }  // The latest comes last.

  std::size_t bytes() const { return conflict_bytes_ + other_bytes_; }
  std::int64_t forgotten() const { return forgotten_; }
  std::int64_t surplus_conflicts() const { return surplus_conflicts_; }

 private:
  using Place = std::list<Entry>::iterator;

  Place enter(const std::string& path);
  void note_new_path(const Touch& touch);
  std::size_t& bytes_of(const Entry& entry) { return entry.is_kept ? conflict_bytes_ : other_bytes_; }
  void make_room();

  std::size_t most_bytes_;
  ConflictQuota quota_;
  std::list<Entry> conflicts_;
  std::list<Entry> others_;
  std::unordered_map<std::string_view, Place> places_;
  std::size_t conflict_bytes_ = 0;
  std::size_t other_bytes_ = 0;
  std::int64_t forgotten_ = 0;
  std::int64_t surplus_conflicts_ = 0;
};

struct Death {
  int rank = 0;
  std::vector<std::string> last_words;  // Printable.
  std::string last_miss;                // The path, if its last change to a file failed for want of it.
  std::string directory;
  std::function<bool(const Ledger::Use&)> shares_file;  // Whether the rank's node sees the file of this use.
};

// Finds who took away the file that a rank died of. It goes by what was done, not by when: no clocks are compared, and
// the order in which nodes report does not matter.
std::optional<MissingFile> find_missing_file(const Death& death, const Ledger& ledger, const Plan& plan);

}  // namespace dlrun
