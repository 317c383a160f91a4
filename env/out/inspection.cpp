#include "out/inspection.hpp"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/checkpoints.hpp"
#include "output/files.hpp"

namespace dlrun::out {
namespace {

auto age_of(const Inspected& checkpoint) {
  const auto& summary = checkpoint.summary;
  return std::tuple(!summary, summary ? summary->sequence : 0,
                    summary ? summary->step : checkpoint_step(checkpoint.name), std::string_view(checkpoint.name));
}

}  // namespace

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

}  // namespace dlrun::out
