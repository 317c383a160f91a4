#include "recovery/unused_flags.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr const char* kKeepLast = "--keep-last";
constexpr const char* kKeepBest = "--keep-best";
constexpr const char* kResume = "{resume}";

struct OwnSettings {
  std::string_view package;
  std::string_view keep_last;
  std::string_view keep_best;
};

constexpr std::array<OwnSettings, 4> kOwnSettings{{
    {"transformers", "TrainingArguments(save_total_limit=N)",
     "TrainingArguments(metric_for_best_model=METRIC, load_best_model_at_end=True)"},
    {"lightning", R"(ModelCheckpoint(save_top_k=N, monitor="step", mode="max"))",
     "ModelCheckpoint(save_top_k=N, monitor=METRIC)"},
    {"accelerate", "ProjectConfiguration(automatic_checkpoint_naming=True, total_limit=N)", ""},
    {"ignite", "Checkpoint(n_saved=N)", "Checkpoint(n_saved=N, score_function=FUNCTION)"},
}};

std::vector<std::string> settings_in_place_of(const std::vector<std::string>& flags, const std::string& framework) {
  std::vector<std::string> settings;
  for (const OwnSettings& own : kOwnSettings) {
    if (!framework.ends_with(own.package)) continue;  // Lightning has two names.
    if (std::ranges::count(flags, kKeepLast) > 0) settings.emplace_back(own.keep_last);
    if (std::ranges::count(flags, kKeepBest) > 0 && !own.keep_best.empty()) settings.emplace_back(own.keep_best);
  }
  return settings;
}

}  // namespace

UnusedFlags::UnusedFlags(const JobSpec& job) {
  if (job.output.retention.last) flags_.emplace_back(kKeepLast);
  if (job.output.retention.best) flags_.emplace_back(kKeepBest);
  if (job.output.checksum) flags_.emplace_back("--checksum");
  if (job.program.expand && join(job.program.arguments, " ").find(kResume) != std::string::npos)
    flags_.emplace_back(kResume);
}

std::optional<std::string> UnusedFlags::on_hook_call(const Fields& fields) {
  if (fields.size() < 4 || fields[0] != "saved" || fields[3].empty()) return std::nullopt;
  // The framework may be filling a checkpoint that dlrun has yet to commit.
  if (fields[1].find("/checkpoints/step-") != std::string::npos) return std::nullopt;
  return warn(fields[1], fields[3]);
}

std::optional<std::string> UnusedFlags::warn(const std::string& own_save, const std::string& framework) {
  const std::vector<std::string> flags = std::exchange(flags_, {});
  if (flags.empty()) return std::nullopt;
  const std::string names =
      flags.size() == 1
          ? flags[0]
          : format("{} and {}", join(std::vector<std::string>(flags.begin(), flags.end() - 1), ", "), flags.back());
  const std::string subject =
      format("{} {} only to checkpoints saved through dlrun", names, flags.size() == 1 ? "applies" : "apply");
  if (own_save.empty()) return subject + ", and this job has saved none";
  const std::string text = format("{}, not to the script's own, such as '{}'", subject, printable(own_save));
  const auto settings = settings_in_place_of(flags, framework);
  return settings.empty() ? text : format("{}\nhint: the framework has {} for that", text, join(settings, " and "));
}

}  // namespace dlrun
