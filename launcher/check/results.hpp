// What --check has found, what follows from it, and how it is shown. No I/O happens here.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "controller/actions.hpp"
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
  std::optional<Milliseconds> skew;  // The least by which its clock must differ from the head's.
};

class CheckResults {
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
std::string name_of(CheckResults::Level level);

std::string results_as_table(const CheckResults& results, const std::vector<CheckedNode>& nodes);
std::string results_as_json(const CheckResults& results, const std::vector<CheckedNode>& nodes);

// Whether each node can take its share of the job. Call it before the ranks are placed.
void judge_gpu_counts(const JobSettings& settings, const std::vector<CheckedNode>& nodes, CheckResults& results);

// The rest. Call it last, since it also passes the subjects that have no finding.
void judge_facts(const JobSpec& job, const std::vector<CheckedNode>& nodes, CheckResults& results);

}  // namespace dlrun
