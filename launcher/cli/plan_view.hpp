#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>
#include "base/result.hpp"
#include "head/launch.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

// Refuses counts that can never fit, as far as that can be told before any node is asked.
Result<> check_counts(const Launch& launch);

// The plan as far as it can be known without starting the job.
struct Preview {
  Plan plan;
  std::vector<std::optional<Hardware>> hardware;  // By node rank; absent for a node that would have to be asked.
  std::vector<std::string> notes;
};

// The nodes on this machine are known. With HWLOC_XMLFILE, every node is taken to be the machine that it describes.
Result<Preview> make_preview(const Launch& launch);

// Takes a text piece by piece, since that of a million ranks would fill the memory.
using TextSink = std::function<void(std::string_view)>;

void write_preview_as_table(const Launch& launch, const Preview& preview, const TextSink& write);

// Shows only the variables that dlrun sets, since the user's may hold secrets.
void write_preview_as_json(const Launch& launch, const Preview& preview, const TextSink& write);

// With their links as they are, since each node follows its own.
std::vector<std::string> writer_only_patterns(const JobSpec& job);

}  // namespace dlrun
