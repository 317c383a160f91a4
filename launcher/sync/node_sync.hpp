#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/messages.hpp"
#include "sync/copies.hpp"
#include "sync/transfer.hpp"

namespace dlrun {

struct AgentContext;

// A node's part of --sync. It fetches the snapshot and claims a copy once, keeps both for all the job's attempts, and
// serves the nodes below it. Get it with AgentContext::lasting.
class NodeSync {
 public:
  struct Tree {
    snapshot::Server::Send answer;
    std::function<void(int agent, SnapshotWanted)> pass_up;
  };

  explicit NodeSync(AgentContext& agent);
  void connect(Tree tree) { tree_ = std::move(tree); }

  // Calls `on_done` later with the job as it runs from the copy. Dropping the result cancels that, and the fetching.
  [[nodiscard]] std::shared_ptr<void> provide(const JobSpec& job, const std::string& host,
                                              std::function<void(Result<JobSpec>)> on_done);
  // Empty until there is one.
  std::string copy() const { return claim_ ? claim_->copy.path() : ""; }
  void on_ready(Ready& ready) const;
  void on_rank_0() const;
  // For a thread of its own.
  std::function<CopySurveyed()> survey() const;

  void on_piece(SnapshotPiece piece);
  // False if this node has failed to get the snapshot.
  bool serve(int agent, const SnapshotWanted& request);

 private:
  struct Provision;

  void fetch();
  void claim();
  void relocate();
  void fail(const Error& error);
  void conclude(Result<JobSpec> job);
  snapshot::Ask make_ask();

  std::function<void(Report)> report_;
  Tree tree_;
  std::weak_ptr<Provision> provision_;
  std::int64_t last_request_ = 0;
  std::optional<snapshot::Store> store_;
  Descriptor kept_;
  std::optional<snapshot::Server> server_;
  std::optional<snapshot::Claim> claim_;
  std::vector<std::pair<int, SnapshotWanted>> early_requests_;
  bool has_failed_ = false;
};

}  // namespace dlrun
