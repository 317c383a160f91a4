// Adds up the nodes' surveys of their private folders, in bounded memory.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "audit/findings.hpp"
#include "audit/ledger.hpp"

namespace dlrun {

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

}  // namespace dlrun
