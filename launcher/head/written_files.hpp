#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// Where the workers of a job with --sync have left files, which the user would otherwise look for at home.
class WrittenFiles {
 public:
  void on_report(const ReportEnvelope& envelope);
  void on_launch(const Plan& plan);
  // Nodes with the same files share a line.
  std::vector<std::string> describe(const std::vector<Host>& hosts) const;

 private:
  struct Node {
    CopySurveyed survey;
    bool may_have_more = false;  // Its ranks have run since then.
  };

  std::map<int, Node> nodes_;  // By agent.
};

}  // namespace dlrun
