#pragma once

// The job's checkpoints, and the rounds of file operations that make and remove them.
//
// A holder is an agent that holds the lease on an output directory: the writer's alone, or under --output-per-node one
// for each distinct directory. Only holders write dlrun's own files. Each step ends on all holders before the next
// begins on any, so that whatever a crash leaves is either whole or recognisably debris.

#include <map>
#include <string>
#include <vector>

#include "checkpoints/soundness.hpp"
#include "coordinator/context.hpp"
#include "coordinator/inventory.hpp"

namespace dlrun {

// What a job's earlier attempts knew of its output directory.
struct OutputHistory {
  bool had_checkpoint = false;
  std::set<int> agents;  // They have seen the directory.
};

class CheckpointManager {
 public:
  explicit CheckpointManager(CoordinatorContext& context) : context_(context) {}

  // Takes the lease, proves the directory shared, clears debris, and chooses the checkpoint to resume from.
  // Fails if the directory, or all of its checkpoints, have vanished since an earlier attempt or a requeue.
  // A standalone program calls it whenever it needs the lease again, and then only learns which checkpoints there are.
  Task<Result<>> open();
  OutputHistory history;  // Set it before opening; this attempt adds to it.
  const std::string& resumed() const { return resumed_; }
  std::string newest() const;  // This attempt's last, or else the resumed one.
  std::string suspicion_of_newest() const { return newest_ ? suspicion_of(newest_->summary) : ""; }
  const std::vector<SuspectCheckpoint>& suspects() const { return suspects_; }  // This attempt's, the latest last.
  std::string advice_on_full_disk() const;                                      // Empty without a checkpoint.
  bool is_hashing() const { return hashing_; }

  // A name and a place in the order, for a save that begins now.
  Committed reserve(std::int64_t step);

  // Each ends when every node sees the result.
  Task<Result<>> create(Committed checkpoint);
  Task<Result<>> commit(Committed checkpoint);

  // Removes a save that never came to its commit.
  Task<> discard(std::string name) { return erase({std::move(name)}); }

  // Tries again to remove the folders that open files have held.
  Task<> erase_leftovers() { return erase({}); }

 private:
  using Action = OnCheckpoints::Action;
  using Listings = std::map<int, Files>;  // By holder.

  Task<Result<Inventory>> take_leases();
  Task<Result<>> prove_sharing();
  Task<Result<std::vector<Damaged>>> find_newest();
  Result<> announce_resume(const std::vector<Damaged>& damaged);
  Task<Result<std::string>> find_damage(Committed checkpoint);
  Error vanished(const std::string& what) const;
  void note_progress();

  Task<Result<Listings>> sync(std::string name);
  Task<Result<Listings>> hash(std::string name, Listings listings);
  Task<Result<Committed>> write_manifests(Committed checkpoint);

  Task<> make_room(std::int64_t step);
  Task<> prune(std::string run);
  Task<std::vector<std::string>> expire(std::string run);
  Task<> release_resumed();
  Task<bool> check_kept(std::string name);
  Task<> remove(std::vector<std::string> names);
  Task<bool> withdraw(std::vector<std::string> names);
  Task<> erase(std::vector<std::string> names);
  Task<> tidy(Action action, std::vector<std::string> names);
  bool succeeded(Answers answers, std::string_view warning);

  Task<Answers> on_holders(Action action, std::vector<std::string> names);
  Task<Result<>> await_on_others(std::string folder, Listings listings);
  void warn_once(std::string text);

  CoordinatorContext& context_;
  std::map<int, Part> holders_;
  std::vector<Committed> committed_;
  std::set<std::string> checked_;        // Pruning need not look at their files.
  std::set<std::string> still_written_;  // A file was open at the vote. They do not count until their commit has ended.
  std::set<std::string> unannounced_;    // Committed, but not yet seen by every node. They neither count nor go.
  RankFiles rank_files_;                 // Of the last checkpoint whose files were not suspect.
  std::string resumed_;
  std::string in_use_;  // The resumed checkpoint, until there is a newer one and no worker has its files open.
  std::optional<Committed> newest_;
  std::vector<SuspectCheckpoint> suspects_;
  std::set<std::string> leftovers_;  // Erased, but for files that are still open on NFS.
  bool has_begun_saving_ = false;
  bool has_noted_progress_ = false;
  bool was_requeued_with_checkpoint_ = false;
  std::int64_t last_sequence_ = 0;
  bool hashing_ = false;
  std::set<std::string> warnings_;
};

}  // namespace dlrun
