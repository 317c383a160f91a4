// What --check has found, and how it is shown.

#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>
#include "protocol/messages.hpp"

namespace dlrun {

// All that is known of one node.
struct CheckedNode {
  std::string name;
  bool is_gone = false;  // It never answered, or was lost.
  std::optional<Ready> ready;
  std::optional<Machine> machine;
  FileFacts files;
  Versions versions;
  PythonInstallation python;
  std::string nccl_library;
  std::optional<Milliseconds> skew;  // The least by which its clock must differ from the launcher's.
};

class Checklist {
 public:
  enum class Level { kFailed, kWarning, kOk, kSkipped };

  struct Finding {
    Subject subject;
    Level level;
    std::string text;
    std::string advice;
    std::vector<int> agents;  // Ascending. Empty for the job as a whole.
  };

  // Equal complaints of several nodes become one finding.
  void add(const Complaint& complaint, std::optional<int> agent);
  // These two say nothing if the subject has a finding already.
  void pass(Subject subject, std::string text) { conclude(subject, Level::kOk, std::move(text)); }
  void skip(Subject subject, std::string why) { conclude(subject, Level::kSkipped, std::move(why)); }

  bool has_failed(Subject subject, int agent) const;
  std::int64_t count(Level level) const;
  std::vector<Finding> findings() const;

 private:
  void conclude(Subject subject, Level level, std::string text);

  std::map<std::tuple<Subject, Level, std::string, std::string>, std::set<int>> agents_;
};

std::string name_of(Subject subject);
std::string name_of(Checklist::Level level);

std::string checklist_as_table(const Checklist& checklist, const std::vector<CheckedNode>& nodes);
std::string checklist_as_json(const Checklist& checklist, const std::vector<CheckedNode>& nodes);

}  // namespace dlrun
