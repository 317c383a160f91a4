#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "checkpoints/retention.hpp"
#include "checkpoints/soundness.hpp"
#include "os/paths.hpp"
#include "out/inspect.hpp"
#include "out/inspection.hpp"
#include "out/printing.hpp"
#include "output/checkpoints.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/lease.hpp"
#include "output/offline.hpp"
#include "output/ownership.hpp"
#include "output/publication.hpp"

namespace dlrun::out {
namespace {

struct Removal {
  std::string name;
  std::string_view reason;
};

// Refuses where this directory alone does not show what is safe to lose.
Result<> check_prunable(const std::string& root, const std::vector<Inspected>& checkpoints, const Retention& rules) {
  bool has_sound = false;
  bool has_metric = false;
  for (const auto& checkpoint : checkpoints) {
    const std::string folder = checkpoint_path(root, checkpoint.name);
    if (checkpoint.state == State::kTooNew) return too_new_error(folder, checkpoint.problems[0]);
    if (checkpoint.state != State::kCommitted) continue;
    if (checkpoint.summary->part.count > 1) {
      return Error{format("{} is one of {} parts, and the other nodes may lack the newest checkpoint", quote(folder),
                          checkpoint.summary->part.count),
                   "give --keep-last or --keep-best to dlrun, which sees every node's directory"};
    }
    has_sound = true;
    for (const auto& metric : checkpoint.summary->metrics)
      has_metric |= rules.best && metric.name == rules.best->metric;
  }
  if (rules.best && has_sound && !has_metric) {
    return Error{format("no checkpoint in {} has the metric {}", quote(root), quote(rules.best->metric)),
                 "dlrun-out ls shows their metrics"};
  }
  return Done{};
}

// The user has asked for fewer checkpoints, and should learn why these stay.
void explain_foreign(const std::string& root, const std::vector<Committed>& committed) {
  for (const auto& [name, summary] : committed) {
    const bool is_other_run = summary.assessment.run != committed.back().summary.assessment.run;
    if (!is_other_run && !summary.adopted) continue;
    tell(format("leaving {} alone: {}; remove it yourself if it is not needed", quote(checkpoint_path(root, name)),
                is_other_run ? "it is from another run than the newest"
                             : "it is behind a link, and may be another output directory's"));
  }
}

std::vector<Removal> choose_removals(const std::string& root, const std::vector<Inspected>& checkpoints,
                                     const Retention& retention) {
  std::vector<Removal> removals;
  std::vector<Committed> sound;
  for (const auto& checkpoint : checkpoints) {
    if (checkpoint.state == State::kIncomplete) removals.push_back({checkpoint.name, "incomplete"});
    if (checkpoint.state == State::kCommitted) sound.push_back({checkpoint.name, *checkpoint.summary});
  }
  if (retention.last || retention.best) explain_foreign(root, sound);
  auto expired = choose_expired(sound, retention, "");
  std::vector<std::string> kept;
  for (const auto& checkpoint : sound) {
    if (std::ranges::find(expired, checkpoint.name) == expired.end()) kept.push_back(checkpoint.name);
  }
  for (const auto& needed : find_needed(root, expired, kept)) {
    tell(format("leaving {} alone: {}", quote(checkpoint_path(root, needed.name)), needed.problem));
    std::erase(expired, needed.name);
  }
  for (auto& name : expired) removals.push_back({std::move(name), "expired"});
  return removals;
}

int sweep_staging(const std::string& root, bool dry_run) {
  const std::string staging = own_path(root, kStagingFolder);
  const auto before = std::ssize(list_directory(staging));
  if (!dry_run) clear_staging(root);
  const auto left = dry_run ? 0 : std::ssize(list_directory(staging));
  if (left > 0) {
    return report({format("cannot remove {} in {}", count_of(left, "leftover"), quote(staging)),
                   "check their owner and permissions, and that no program is publishing there"});
  }
  if (before == 0) return 0;
  return print(
      format("{} {} in {}\n", dry_run ? "would remove" : "removed", count_of(before, "leftover"), printable(staging)));
}

// With no claim, it only tells what it would do.
int collect(const std::string& root, const Retention& retention, const Lease* claim) {
  // One that is about to be the last must be known to be sound, so pruning reads every checksum.
  const bool prunes = retention.last || retention.best;
  const auto checkpoints = inspect_directory(root, prunes ? Depth::kHashes : Depth::kSizes);
  if (!checkpoints) return report(checkpoints.error());
  if (const auto prunable = check_prunable(root, *checkpoints, retention); prunes && !prunable) {
    return report(prunable.error());
  }

  for (const auto& checkpoint : *checkpoints) {
    if (!checkpoint.problems.empty()) {
      tell(format("leaving {} alone: {}", quote(checkpoint_path(root, checkpoint.name)),
                  summarise_damage(checkpoint.problems)));
    }
    // Only a job, which sees every node's directory, can tell whether a marked part was committed.
    if (claim != nullptr && checkpoint.marked && checkpoint.summary && checkpoint.summary->part.count == 1) {
      if (const auto unmarked = unmark_checkpoint(root, checkpoint.name); !unmarked) return report(unmarked.error());
    }
  }

  int status = sweep_staging(root, claim == nullptr);
  for (const auto& [name, reason] : choose_removals(root, *checkpoints, retention)) {
    if (claim != nullptr) {
      if (const auto confirmed = claim->confirm(); !confirmed) return report(confirmed.error());
      if (const auto erased = erase_checkpoint(root, name); !erased) {
        status = report(erased.error());
        continue;
      }
      if (is_present(checkpoint_path(root, name))) {
        tell(format("a program still has files of {} open; the next job or gc removes what is left", name));
      }
    }
    status = std::max(status, print(format("{} {} ({})\n", claim != nullptr ? "removed" : "would remove",
                                           printable(checkpoint_path(root, name)), reason)));
  }
  return status;
}

}  // namespace

Result<int> run_gc(const std::string& directory, const Arguments& arguments) {
  if (const auto valid = require_output_directory(directory); !valid) return valid.error();
  if (const auto owned = check_ownership(directory); !owned) return owned.error();
  if (arguments.dry_run) return collect(directory, arguments.retention, nullptr);

  const Owner owner{format("gc-{}-{:08x}", getpid(), random_token()), own_host_name()};
  const auto claim = Lease::take(directory, owner, tell, {.on_full_disk = true});
  if (!claim) return claim.error();
  return collect(directory, arguments.retention, claim->get());
}

}  // namespace dlrun::out
