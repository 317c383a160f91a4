// The head's side of --audit-writes and --writer-only for one attempt. No I/O.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>
#include "audit/findings.hpp"
#include "audit/ledger.hpp"
#include "plan/plan.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// Adds up the nodes' surveys of their private folders, in bounded memory.
class Diversions {
 public:
  void add(const FolderSurvey& survey);

  // A file is not unique if a writer has changed one at that path, even one that it has pruned or that other nodes do
  // not see yet. Nor is it if only a time stamp tells it from a writer's, or if both are event files.
  Diversion sum_up(const Ledger& ledger, const std::function<bool(int rank)>& is_writer,
                   bool writer_has_event_file) const;

 private:
  struct Series {
    std::vector<std::string> samples;
    FileGroup group;
  };

  Diversion total_;
  std::map<std::string, Series> series_;  // By shape.
};

// Whether --writer-only leaves this rank's writes where they are.
bool writes_in_place(const JobSpec& job, const NodePlan& node, int rank);

class Audit {
 public:
  Audit(const JobSpec& job, const Plan& plan, int attempt) : job_(job), plan_(plan), attempt_(attempt) {}

  // Returns a line for each new kind of conflict.
  std::vector<std::string> take(int agent, const Writes& writes);

  // These two are final once every node has cleared the attempt away.
  std::optional<MissingFile> explain(int rank, std::vector<std::string> last_words) const;
  Findings findings(bool has_succeeded) const;

 private:
  void greet(int agent, const GuardedNode& node);
  void note_clutter(const Touch& touch);
  Conflict conflict_of(const Ledger::Entry& entry) const;
  bool is_rank(int rank) const { return rank >= 0 && rank < plan_.world_size; }
  bool is_writer(int rank) const { return writes_in_place(job_, plan_.node_of(rank), rank); }

  const JobSpec& job_;
  const Plan& plan_;
  int attempt_;
  Findings found_;  // Those that need no summing up.
  Ledger ledger_;
  Diversions diversions_;
  std::map<int, GuardedNode> nodes_;  // By agent.
  std::set<int> unsurveyed_;
  std::map<int, std::string> last_misses_;
  std::map<std::string, std::map<int, std::string>> first_made_;  // By glob and rank.
  std::set<std::string> announced_shapes_;
  bool writer_has_event_file_ = false;
};

}  // namespace dlrun
