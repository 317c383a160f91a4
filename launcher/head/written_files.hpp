#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// Where the workers of a job with --sync have left files, which the user would otherwise look for at home.
class WrittenFiles {
 public:
  void on_report(const ReportEnvelope& envelope);
  // Returns warnings for nodes that share no disk, where what rank 0 saves is on its node alone.
  std::vector<std::string> on_launch(const Plan& plan, const std::vector<Host>& hosts, bool outlives_nodes);
  // Nodes with the same files share a line.
  std::vector<std::string> describe(const std::vector<Host>& hosts) const;

 private:
  struct Node {
    CopySurveyed survey;
    bool may_have_more = false;  // Its ranks have run since then.
    NodeCopy copy;
  };

  bool are_apart() const;

  std::map<int, Node> nodes_;  // By agent.
  std::optional<int> first_;   // The agent of rank 0.
};

}  // namespace dlrun
