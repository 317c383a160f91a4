#include "checkpoints/soundness.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr int kRepeatsToAccept = 3;
constexpr std::int64_t kLeastComparableSize = 64;  // Below this, a number with fewer digits halves the size.

// Other metrics may be infinite in a healthy run, as a gradient's norm is after an overflow in half precision.
const Metric* first_diverged(const Summary& summary) {
  const auto found = std::ranges::find_if(summary.metrics, [](const Metric& one) {
    return std::isnan(one.value) || (std::isinf(one.value) && to_lower(one.name).find("loss") != std::string::npos);
  });
  return found == summary.metrics.end() ? nullptr : &*found;
}

template <typename Test>
const Committed* newest_where(const std::vector<Committed>& checkpoints, Test test) {
  const Committed* newest = nullptr;
  for (const auto& checkpoint : checkpoints) {
    if (test(checkpoint.summary) && (newest == nullptr || is_older(*newest, checkpoint))) newest = &checkpoint;
  }
  return newest;
}

struct Flaw {
  std::string reason;         // Empty if there is none.
  bool may_be_meant = false;  // A script can come to save this way on purpose.
};

Flaw compare_files(const Summary& save, const Summary& before) {
  const Totals& now = save.totals;
  const Totals& then = before.totals;
  // Fewer ranks may each save as much as before.
  const double share = save.world_size < before.world_size ? 1.0 * save.world_size / before.world_size : 1.0;
  const auto bytes = static_cast<double>(now.bytes);
  const double expected = static_cast<double>(then.bytes) * share;
  const bool has_fewer = now.files_with_data < then.files_with_data;

  if (now.bytes == 0 && then.bytes > 0) return {"its files are all empty"};
  if (has_fewer && now.empty_files > then.empty_files && (share == 1.0 || 2 * bytes < expected)) {
    return {
        format("it has {}, and step {} had {}", count_of(now.empty_files, "empty file"), before.step, then.empty_files),
        2 * bytes >= expected};
  }
  if (then.bytes >= kLeastComparableSize && 2 * bytes < expected) {
    return {format("it has {}, and step {} had {}", count_of(now.bytes, "byte"), before.step, then.bytes), true};
  }
  // Some formats vary in their number of files, so a part of a rank's share of the data must be missing too.
  const double noticeable = expected / std::max(10.0, 2.0 * save.world_size);
  if (has_fewer && share == 1.0 && expected - bytes > noticeable) {
    return {format("it has {} with data, and step {} had {}", count_of(now.files_with_data, "file"), before.step,
                   then.files_with_data),
            true};
  }
  return {};
}

std::string run_name(const Summary& summary) { return format("{}.{}", summary.job, summary.attempt); }

// Only an attempt's first save can start another run. Later ones may go back, as when a script rolls back by itself.
void assign_run(const Summary& save, const std::vector<Committed>& earlier, Judged& judged) {
  const Committed* own = newest_where(earlier, [&](const Summary& one) { return run_name(one) == run_name(save); });
  const Summary last = own != nullptr ? own->summary : in_resume_order(earlier).front().summary;
  if (own != nullptr || save.step >= last.step) {
    judged.assessment.run = last.assessment.run;
    return;
  }
  judged.assessment.run = run_name(save);
  judged.warnings.push_back(
      format("step {} was saved where step {} could have been resumed; does the script ignore resume_from? This counts "
             "as another run, and dlrun will not remove the earlier run's checkpoints",
             save.step, last.step));
}

void assess_files(const Summary& save, const Committed& baseline, const Summary& previous, Flaw flaw,
                  std::string_view resumed, Judged& judged) {
  Assessment& assessment = judged.assessment;
  if (flaw.reason.empty()) flaw = compare_files(save, baseline.summary);
  const bool is_repeat = previous.assessment.repeats > 0 && compare_files(save, previous).reason.empty();
  const int repeats = !flaw.may_be_meant ? 0
                      : is_repeat        ? std::min(previous.assessment.repeats, kRepeatsToAccept) + 1
                                         : 1;
  if (!flaw.reason.empty() && repeats < kRepeatsToAccept) {
    assessment.flaw = std::move(flaw.reason);
    assessment.repeats = repeats;
    return;
  }

  // A job that has resumed from a smaller checkpoint, and got further, has shown that it is enough.
  const bool is_proven = baseline.name == resumed && save.step > baseline.summary.step;
  const Fallback& inherited = baseline.summary.assessment.fallback;
  if (!is_proven && save.totals.bytes < inherited.bytes) assessment.fallback = inherited;
  if (flaw.reason.empty()) return;
  if (assessment.fallback.name.empty()) assessment.fallback = {baseline.name, baseline.summary.totals.bytes};
  judged.warnings.push_back(
      format("the last {} saves were smaller in the same way, so step {} counts as sound; {} stays until a job has "
             "resumed from a smaller one and saved again",
             kRepeatsToAccept, save.step, printable(assessment.fallback.name)));
}

// Where each run of digits begins and ends.
std::vector<std::pair<std::size_t, std::size_t>> numbers_in(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<std::pair<std::size_t, std::size_t>> spans;
  for (std::size_t begin = 0; (begin = text.find_first_of(kDigits, begin)) != text.npos; begin = spans.back().second) {
    spans.emplace_back(begin, std::min(text.find_first_not_of(kDigits, begin), text.size()));
  }
  return spans;
}

}  // namespace

Soundness soundness_of(const Summary& summary) {
  if (!summary.assessment.flaw.empty()) return Soundness::kOddFiles;
  return first_diverged(summary) != nullptr ? Soundness::kDiverged : Soundness::kSound;
}

std::string suspicion_of(const Summary& summary) {
  if (!summary.assessment.flaw.empty()) return printable(summary.assessment.flaw);
  const Metric* metric = first_diverged(summary);
  return metric == nullptr
             ? ""
             : format("its metric {} is {}", quote(metric->name), std::isnan(metric->value) ? "NaN" : "infinite");
}

bool is_older(const Committed& left, const Committed& right) {
  return std::tie(left.summary.sequence, left.summary.step, left.name) <
         std::tie(right.summary.sequence, right.summary.step, right.name);
}

std::vector<Committed> in_resume_order(std::vector<Committed> checkpoints) {
  std::sort(checkpoints.rbegin(), checkpoints.rend(), is_older);
  std::map<std::string, std::size_t> place_of_run;
  for (const auto& checkpoint : checkpoints) {
    place_of_run.try_emplace(checkpoint.summary.assessment.run, place_of_run.size());
  }
  std::ranges::stable_sort(checkpoints, {}, [&](const Committed& checkpoint) {
    return std::pair(place_of_run.at(checkpoint.summary.assessment.run), soundness_of(checkpoint.summary));
  });
  return checkpoints;
}

std::vector<std::string> explain_resume(const Committed& chosen, const std::vector<Committed>& checkpoints) {
  const Summary& own = chosen.summary;
  std::vector<std::string> sentences;
  const Committed* skipped = newest_where(checkpoints, [&](const Summary& one) {
    return one.assessment.run == own.assessment.run && soundness_of(one) > soundness_of(own);
  });
  if (skipped != nullptr && is_older(chosen, *skipped)) {
    sentences.push_back(
        format("skipping the suspect checkpoint {}: {}. To resume from it all the same, move the older ones out of "
               "the checkpoints folder",
               skipped->name, suspicion_of(skipped->summary)));
  }
  if (soundness_of(own) != Soundness::kSound) {
    sentences.push_back(
        format("{} is suspect, but its run has no sound checkpoint: {}", chosen.name, suspicion_of(own)));
  }
  const Committed* ahead = newest_where(
      checkpoints, [&](const Summary& one) { return one.assessment.run != own.assessment.run && one.step > own.step; });
  if (ahead != nullptr && is_older(*ahead, chosen)) {
    sentences.push_back(
        format("{} is from an earlier run that got further than step {}. To resume from it, move the newer ones out "
               "of the checkpoints folder",
               ahead->name, own.step));
  }
  return sentences;
}

Totals totals_of(const Files& files) {
  Totals totals;
  for (const auto& file : files) totals += file.size > 0 ? Totals{file.size, 1, 0} : Totals{0, 0, 1};
  return totals;
}

void RankFiles::add(const Files& files) {
  if (world_size_ < 2) return;
  for (const auto& file : files) {
    if (file.size <= 0) continue;
    const std::string_view path = file.path;
    const auto numbers = numbers_in(path);
    std::string skeleton;  // The other numbers, such as the step, may differ from save to save.
    std::size_t copied = 0;
    for (const auto& [begin, end] : numbers) {
      skeleton.append(path.substr(copied, begin - copied)) += '\0';
      copied = end;
    }
    skeleton.append(path.substr(copied)) += '\0';
    for (std::size_t index = 0; index < numbers.size(); ++index) {
      const auto [begin, end] = numbers[index];
      Series& series = series_[skeleton + std::to_string(index)];
      if (series.shown.empty()) series.shown = format("{}*{}", path.substr(0, begin), path.substr(end));
      series.ranks.insert(parse_in_range(path.substr(begin, end - begin), 0, world_size_).value_or(world_size_));
    }
  }
}

std::string RankFiles::lack_since(const RankFiles& before) const {
  for (const auto& [key, earlier] : before.series_) {
    const bool is_per_rank =
        std::ssize(earlier.ranks) == before.world_size_ && !earlier.ranks.contains(before.world_size_);
    const auto now = series_.find(key);
    if (!is_per_rank || now == series_.end() || now->second.ranks.contains(world_size_)) continue;
    std::vector<int> missing;
    for (int rank = 0; rank < std::min(world_size_, before.world_size_); ++rank) {
      if (!now->second.ranks.contains(rank)) missing.push_back(rank);
    }
    if (!missing.empty())
      return format("it has no data in {} from {}", quote(now->second.shown), describe_ranks(missing));
  }
  return "";
}

Judged assess_save(const Committed& save, const std::vector<Committed>& earlier, std::string_view resumed,
                   const std::string& lack_of_ranks) {
  Judged judged;
  if (!earlier.empty()) assign_run(save.summary, earlier, judged);
  const auto is_of_this_run = [&](const Summary& one) { return one.assessment.run == judged.assessment.run; };
  const Committed* previous = newest_where(earlier, is_of_this_run);
  const Committed* baseline =
      newest_where(earlier, [&](const Summary& one) { return is_of_this_run(one) && one.assessment.flaw.empty(); });
  if (baseline != nullptr) assess_files(save.summary, *baseline, previous->summary, {lack_of_ranks}, resumed, judged);

  Summary assessed = save.summary;
  assessed.assessment = judged.assessment;
  const std::string suspicion = suspicion_of(assessed);
  const bool was_told = previous != nullptr && run_name(previous->summary) == run_name(assessed) &&
                        suspicion_of(previous->summary) == suspicion;
  if (suspicion.empty() || was_told) return judged;
  const Committed* sound = newest_where(
      earlier, [&](const Summary& one) { return is_of_this_run(one) && soundness_of(one) == Soundness::kSound; });
  judged.warnings.push_back(
      format("step {} is committed but suspect: {}{}", assessed.step, suspicion,
             sound == nullptr
                 ? ""
                 : format(". Step {} stays, and is resumed from, until a sound save follows", sound->summary.step)));
  return judged;
}

}  // namespace dlrun
