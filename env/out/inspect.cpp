#include "out/inspect.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "checkpoints/soundness.hpp"
#include "os/paths.hpp"
#include "out/inspection.hpp"
#include "out/printing.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"
#include "output/offline.hpp"

namespace dlrun::out {
namespace {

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

}  // namespace dlrun::out
