#include "out/directory_commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "checkpoints/retention.hpp"
#include "checkpoints/soundness.hpp"
#include "os/paths.hpp"
#include "out/printing.hpp"
#include "output/checkpoints.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"
#include "output/latest.hpp"
#include "output/lease.hpp"
#include "output/ownership.hpp"
#include "output/publication.hpp"

namespace dlrun::out {
namespace {

enum class State { kCommitted, kDamaged, kIncomplete, kTooNew };

struct Inspected {
  std::string name;
  State state = State::kCommitted;
  bool marked = false;
  std::optional<Summary> summary;
  std::int64_t size = 0;  // These three are the manifest's word.
  std::int64_t files = 0;
  std::int64_t hashed_files = 0;
  std::vector<std::string> problems;
};

auto age_of(const Inspected& checkpoint) {
  const auto& summary = checkpoint.summary;
  return std::tuple(!summary, summary ? summary->sequence : 0,
                    summary ? summary->step : checkpoint_step(checkpoint.name), std::string_view(checkpoint.name));
}

Result<> require_output_directory(const std::string& root) {
  if (const int failure = check_directory(root, X_OK)) return file_error("open the directory", root, failure);
  if (check_directory(resolve_path(root, kOwnFolder), F_OK) == 0) return Done{};
  const auto names = list_directory(resolve_path(root, kCheckpointFolder));
  if (std::any_of(names.begin(), names.end(), is_checkpoint_name)) return Done{};
  return Error{format("{} is not an output directory: it has no {} and no checkpoint", quote(root), kOwnFolder),
               "give the directory that was dlrun's --output-dir"};
}

Inspected inspect_folder(const std::string& folder, Depth depth) {
  int failure = 0;
  ManifestReading reading = read_manifest(folder, failure);
  Inspected checkpoint{.name = name_of(folder)};
  if (!reading.manifest) {
    checkpoint.state = reading.too_new ? State::kTooNew : State::kDamaged;
    checkpoint.problems = {reading.problem};
    return checkpoint;
  }
  checkpoint.summary = std::move(reading.manifest->summary);
  for (const auto& file : reading.manifest->files) {
    checkpoint.size += file.size;
    checkpoint.files += 1;
    checkpoint.hashed_files += file.hash.empty() ? 0 : 1;
  }
  checkpoint.problems = find_damage(folder, reading.manifest->files, depth);
  if (!checkpoint.problems.empty()) checkpoint.state = State::kDamaged;
  return checkpoint;
}

// Oldest first. Those without a manifest have no place in the order, and come last, by step.
Result<std::vector<Inspected>> inspect_directory(const std::string& root, Depth depth) {
  if (const auto valid = require_output_directory(root); !valid) return valid.error();
  const auto survey = survey_checkpoints(root);
  if (!survey) return survey.error();
  std::vector<Inspected> checkpoints;
  for (const auto& found : *survey) {
    const std::string folder = checkpoint_path(root, found.name);
    Inspected checkpoint{.name = found.name, .state = State::kIncomplete};
    if (found.summary) {
      checkpoint = inspect_folder(folder, depth);
      // A live job has removed it meanwhile.
      if (checkpoint.state == State::kDamaged && !is_present(resolve_path(folder, kManifestName))) continue;
      if (checkpoint.summary) checkpoint.summary->adopted = found.summary->adopted;
    } else if (!found.marked) {
      checkpoint.state = found.too_new ? State::kTooNew : State::kDamaged;
      checkpoint.problems = {found.problem};
    }
    checkpoint.marked = found.marked;
    checkpoints.push_back(std::move(checkpoint));
  }
  std::sort(checkpoints.begin(), checkpoints.end(),
            [](const Inspected& left, const Inspected& right) { return age_of(left) < age_of(right); });
  return checkpoints;
}

constexpr int kExitNoCheckpoint = 1;
constexpr int kExitDamage = 1;

std::string suspicion_in(const Inspected& checkpoint) {
  return checkpoint.state == State::kCommitted ? suspicion_of(*checkpoint.summary) : "";
}

std::string state_name(State state) {
  constexpr std::array kNames = {"committed", "damaged", "incomplete", "too-new"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::int64_t step_of(const Inspected& checkpoint) {
  return checkpoint.summary ? checkpoint.summary->step : checkpoint_step(checkpoint.name).value_or(0);
}

std::string describe_size(std::int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1024; size /= 1024) ++unit;
  return format("{:.{}f}{}", size, unit == 0 ? 0 : 1, kUnits.at(unit));
}

std::string describe_time(std::int64_t time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm local{};
  std::array<char, 64> text{};
  if (time == 0 || localtime_r(&seconds, &local) == nullptr) return "-";
  return {text.data(), strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S", &local)};
}

// Each cell before the metrics is one word, for awk.
std::string as_table(const std::vector<Inspected>& checkpoints) {
  using Row = std::array<std::string, 6>;
  std::vector<Row> rows = {{"NAME", "STATE", "STEP", "SIZE", "TIME", "METRICS"}};
  for (const auto& checkpoint : checkpoints) {
    const std::string state = suspicion_in(checkpoint).empty() ? state_name(checkpoint.state) : "suspect";
    Row row = {checkpoint.name, state, format("{}", step_of(checkpoint)), "-", "-"};
    if (checkpoint.summary) {
      row[3] = describe_size(checkpoint.size);
      row[4] = describe_time(checkpoint.summary->time);
      for (const auto& metric : checkpoint.summary->metrics) {
        row[5] += format("{}={:.6g} ", printable(metric.name), metric.value);
      }
    }
    rows.push_back(std::move(row));
  }
  std::array<std::size_t, 5> widths{};
  for (const auto& row : rows) {
    for (std::size_t cell = 0; cell < widths.size(); ++cell) widths[cell] = std::max(widths[cell], row[cell].size());
  }
  std::string table;
  for (const auto& row : rows) {
    table += trim(format("{:<{}}  {:<{}}  {:>{}}  {:>{}}  {:<{}}  {}", row[0], widths[0], row[1], widths[1], row[2],
                         widths[2], row[3], widths[3], row[4], widths[4], row[5]));
    table += '\n';
  }
  return table;
}

std::string as_json(const std::string& root, const Inspected& checkpoint) {
  const auto& summary = checkpoint.summary;
  const auto known = [&](const std::string& value) { return summary ? value : "null"; };
  const std::string suspicion = suspicion_in(checkpoint);
  const Summary shown = summary.value_or(Summary{});
  return format(R"({{"name":{},"path":{},"state":"{}","step":{},"sequence":{},"size":{},"files":{},"time":{},)"
                R"("job":{},"attempt":{},"world_size":{},"part":{},"metrics":{},"problem":{},"suspect":{},"run":{}}})",
                json_string(checkpoint.name), json_string(checkpoint_path(root, checkpoint.name)),
                state_name(checkpoint.state), step_of(checkpoint), known(format("{}", shown.sequence)),
                known(format("{}", checkpoint.size)), known(format("{}", checkpoint.files)),
                known(format("{}", shown.time)), known(json_string(shown.job)), known(format("{}", shown.attempt)),
                known(format("{}", shown.world_size)),
                known(format(R"({{"node_rank":{},"count":{}}})", shown.part.node_rank, shown.part.count)),
                json_metrics(shown.metrics),
                checkpoint.problems.empty() ? "null" : json_string(summarise_damage(checkpoint.problems)),
                suspicion.empty() ? "null" : json_string(suspicion), known(json_string(shown.assessment.run)));
}

int print_verdict(const std::string& folder, const Inspected& checkpoint) {
  if (checkpoint.state == State::kTooNew) return report(too_new_error(folder, checkpoint.problems[0]));
  if (checkpoint.state == State::kDamaged) {
    for (const auto& problem : checkpoint.problems) tell(format("{} is damaged: {}", quote(folder), problem));
    return kExitDamage;
  }
  if (checkpoint.state == State::kIncomplete) return print(format("{}: incomplete, not checked\n", printable(folder)));
  if (const std::string suspicion = suspicion_in(checkpoint); !suspicion.empty()) {
    tell(format("{} is suspect: {}", quote(folder), suspicion));
  }
  const int parts = checkpoint.summary->part.count;
  return print(
      format("{}: ok, {}, {}{}\n", printable(folder), count_of(checkpoint.files, "file"),
             checkpoint.files > 0 && checkpoint.hashed_files == checkpoint.files ? "sizes and checksums" : "sizes only",
             parts > 1 ? format(", one of {} parts", parts) : ""));
}

}  // namespace

Result<int> run_latest(const std::string& directory, const Arguments&) {
  const auto latest = find_latest(directory);
  if (!latest) return latest.error();
  for (const auto& sentence : latest->skipped) tell(sentence);
  if (latest->path) return print(*latest->path + '\n');
  return Error{.message = format("there is no committed checkpoint in {}", quote(directory)),
               .status = kExitNoCheckpoint};
}

Result<int> run_ls(const std::string& directory, const Arguments& arguments) {
  const auto checkpoints = inspect_directory(directory, Depth::kSizes);
  if (!checkpoints) return checkpoints.error();
  if (!arguments.json) {
    const int status = print(as_table(*checkpoints));
    for (const auto& checkpoint : *checkpoints) {
      if (!checkpoint.problems.empty()) tell(format("{}: {}", checkpoint.name, summarise_damage(checkpoint.problems)));
      if (!suspicion_in(checkpoint).empty()) tell(format("{}: {}", checkpoint.name, suspicion_in(checkpoint)));
    }
    return status;
  }
  std::vector<std::string> items;
  for (const auto& checkpoint : *checkpoints) items.push_back('\n' + as_json(directory, checkpoint));
  return print(format("{{\"version\":1,\"checkpoints\":[{}]}}\n", join(items, ",")));
}

Result<int> run_verify(const std::string& directory, const Arguments&) {
  if (is_present(resolve_path(directory, kManifestName)) ||
      (is_checkpoint_name(name_of(directory)) && check_directory(directory, F_OK) == 0)) {
    return print_verdict(directory, inspect_folder(directory, Depth::kHashes));
  }
  if (check_directory(directory, X_OK) == 0 && !require_output_directory(directory)) {
    return Error{format("{} is neither an output directory nor a checkpoint: it has no {} and no {}", quote(directory),
                        kOwnFolder, kManifestName),
                 "if it is a copy of a checkpoint, the copy is not whole", kExitDamage};
  }

  const auto checkpoints = inspect_directory(directory, Depth::kHashes);
  if (!checkpoints) return checkpoints.error();
  if (checkpoints->empty()) tell(format("there is no checkpoint in {}", quote(directory)));
  int status = 0;
  for (const auto& checkpoint : *checkpoints) {
    status = std::max(status, print_verdict(checkpoint_path(directory, checkpoint.name), checkpoint));
  }
  return status;
}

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

// With no lease, it only tells what it would do.
int collect(const std::string& root, const Retention& retention, const Lease* lease) {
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
    if (lease != nullptr && checkpoint.marked && checkpoint.summary && checkpoint.summary->part.count == 1) {
      if (const auto unmarked = unmark_checkpoint(root, checkpoint.name); !unmarked) return report(unmarked.error());
    }
  }

  int status = sweep_staging(root, lease == nullptr);
  for (const auto& [name, reason] : choose_removals(root, *checkpoints, retention)) {
    if (lease != nullptr) {
      if (const auto confirmed = lease->confirm(); !confirmed) return report(confirmed.error());
      if (const auto erased = erase_checkpoint(root, name); !erased) {
        status = report(erased.error());
        continue;
      }
      if (is_present(checkpoint_path(root, name))) {
        tell(format("a program still has files of {} open; the next job or gc removes what is left", name));
      }
    }
    status = std::max(status, print(format("{} {} ({})\n", lease != nullptr ? "removed" : "would remove",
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
  const auto lease = Lease::take(directory, owner, tell, {.on_full_disk = true});
  if (!lease) return lease.error();
  return collect(directory, arguments.retention, lease->get());
}

}  // namespace dlrun::out
