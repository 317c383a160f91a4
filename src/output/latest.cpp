#include "output/latest.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "checkpoints/soundness.hpp"
#include "output/checkpoints.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

std::string describe_skip(const std::string& folder, const std::string& problem) {
  return format("skipping the damaged checkpoint {}: {}", quote(folder), problem);
}

// Absent if a live job removed a checkpoint while it was being read.
std::optional<Result<Latest>> try_latest(const std::string& root) {
  const auto survey = survey_checkpoints(root);
  if (!survey) return survey.error();
  Latest latest;
  std::vector<Committed> committed;
  for (const auto& found : *survey) {
    const std::string folder = checkpoint_path(root, found.name);
    if (found.too_new) return too_new_error(folder, found.problem);
    // Until its mark goes, other nodes may lack their parts.
    if (found.summary && found.marked && found.summary->part.count > 1) continue;
    if (found.summary) committed.push_back({found.name, *found.summary});
    if (!found.summary && !found.marked) latest.skipped.push_back(describe_skip(folder, found.problem));
  }

  for (const auto& checkpoint : in_resume_order(committed)) {
    const std::string folder = checkpoint_path(root, checkpoint.name);
    int failure = 0;
    const auto reading = read_manifest(folder, failure);
    const std::string problem = reading.manifest
                                    ? summarise_damage(find_damage(folder, reading.manifest->files, Depth::kHashes))
                                    : reading.problem;
    if (problem.empty()) {
      latest.path = folder;
      for (auto& sentence : explain_resume(checkpoint, committed)) latest.skipped.push_back(std::move(sentence));
      return latest;
    }
    if (!read_manifest(folder, failure).manifest && is_gone(failure)) return std::nullopt;
    latest.skipped.push_back(describe_skip(folder, problem));
  }
  if (latest.skipped.empty()) return latest;
  return Error{format("every checkpoint in {} is damaged\n{}", quote(root), join(latest.skipped, "\n")),
               "restore one from a copy, or move them out of the checkpoints folder to start from zero",
               kExitAllDamaged};
}

}  // namespace

Error too_new_error(const std::string& folder, const std::string& problem) {
  return {format("a later release of dlrun wrote the checkpoint {}: {}", quote(folder), problem), "upgrade dlrun"};
}

Result<Latest> find_latest(const std::string& root) {
  constexpr int kMostRounds = 20;
  for (int round = 0; round < kMostRounds; ++round) {
    if (auto latest = try_latest(root)) return std::move(*latest);
  }
  return Error{format("the checkpoints in {} are removed faster than they can be read", quote(root)),
               "wait for the job that writes there to end"};
}

}  // namespace dlrun
