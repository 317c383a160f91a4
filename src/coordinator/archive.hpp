#pragma once

// The job's checkpoints, and the rounds of chores that make and remove them.
//
// A keeper is an agent that holds the claim on an output directory: the writer's alone, or under --output-per-node one
// for each distinct directory. Only keepers write dlrun's own files. Each step ends on all keepers before the next
// begins on any, so that whatever a crash leaves is either whole or recognisably debris.

#include <map>
#include <string>
#include <vector>

#include "coordinator/desk.hpp"
#include "coordinator/inventory.hpp"

namespace dlrun {

class Archive {
 public:
  explicit Archive(Desk& desk) : desk_(desk) {}

  // Claims the directory, proves it shared, clears debris, and chooses the checkpoint to resume from.
  Task<Result<>> open();
  const std::string& resumed() const { return resumed_; }
  std::string newest() const;
  bool is_hashing() const { return hashing_; }

  // A name and a place in the order, for a save that begins now.
  Committed reserve(std::int64_t step);

  // Each ends when every node sees the result.
  Task<Result<>> create(std::string name);
  Task<Result<>> commit(Committed checkpoint);

  // Removes a save that never came to its commit.
  Task<> discard(std::string name) { return tidy(Action::kErase, {std::move(name)}); }

 private:
  using Action = OnCheckpoints::Action;
  using Listings = std::map<int, Files>;  // By keeper.

  Task<Result<Inventory>> claim();
  Task<Result<>> prove_sharing();
  Task<Result<std::string>> find_damage(std::string name);

  Task<Result<Listings>> sync(std::string name);
  Task<Result<Listings>> hash(std::string name, Listings listings);
  Task<Result<>> seal(Committed checkpoint);

  Task<> prune();
  Task<bool> check_kept(std::string name);
  Task<> remove(std::vector<std::string> names);
  Task<bool> withdraw(std::vector<std::string> names);
  Task<> tidy(Action action, std::vector<std::string> names);
  bool succeeded(Desk::Answers answers, std::string_view warning);

  Task<Desk::Answers> on_keepers(Action action, std::vector<std::string> names);
  Task<Result<>> await_on_followers(std::string folder, Listings listings);
  void warn_once(std::string text);

  Desk& desk_;
  std::map<int, Part> keepers_;
  std::vector<Committed> committed_;
  std::set<std::string> checked_;        // Pruning need not look at their files.
  std::set<std::string> still_written_;  // A file was open at the vote. They do not count until their commit has ended.
  std::set<std::string> unannounced_;    // Committed, but not yet seen by every node. They neither count nor go.
  bool has_files_ = false;               // The resumed checkpoint, or one since, is not empty.
  std::string resumed_;
  std::int64_t last_sequence_ = 0;
  bool hashing_ = false;
  std::set<std::string> warnings_;
};

}  // namespace dlrun
