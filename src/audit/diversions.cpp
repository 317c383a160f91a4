#include "audit/diversions.hpp"

#include <algorithm>
#include <tuple>

#include "audit/paths.hpp"
#include "audit/stamps.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostSeries = 256;
constexpr std::size_t kMostLoneFiles = 16384;

}  // namespace

void Diversions::add(const FolderSurvey& survey) {
  total_.ranks.insert(survey.ranks.begin(), survey.ranks.end());
  total_.files += survey.files;
  total_.bytes += survey.bytes;
  total_.is_complete &= survey.is_complete;
  for (const PrivateFile& file : survey.listed) {
    if (file.stands_alone && total_.unique_files.size() == kMostLoneFiles) {
      total_.is_complete = false;
    } else if (file.stands_alone) {
      total_.unique_files.push_back(file);
    }
    const std::string shape = shape_of(file.path);
    if (series_.size() == kMostSeries && !series_.contains(shape)) continue;
    auto& [samples, group] = series_[shape];
    // Only a path that differs in a further place tells something new.
    samples.push_back(file.path);
    if (std::string folded = fold(samples); folded != group.path) {
      group.path = std::move(folded);
    } else {
      samples.pop_back();
    }
    group.ranks.insert(file.rank);
    ++group.files;
    group.bytes += file.bytes;
  }
}

Diversion Diversions::sum_up(const Ledger& ledger, const std::function<bool(int rank)>& is_writer,
                             bool writer_has_event_file) const {
  Diversion sum = total_;
  for (const auto& [shape, series] : series_) sum.groups.push_back(series.group);
  std::stable_sort(sum.groups.begin(), sum.groups.end(),
                   [](const FileGroup& left, const FileGroup& right) { return left.bytes > right.bytes; });
  if (sum.unique_files.empty()) return sum;

  // To have tried to remove a file, and missed it, is not to have had one.
  const auto is_writers = [&](const Ledger::Use& use) { return is_writer(use.rank) && use.changed_file(); };
  std::set<std::string> counterparts;
  for (const auto* entries : {&ledger.conflicts(), &ledger.others()}) {
    for (const auto& entry : *entries) {
      if (std::any_of(entry.uses.begin(), entry.uses.end(), is_writers))
        counterparts.insert(without_stamps(entry.path));
    }
  }
  std::erase_if(sum.unique_files, [&](const PrivateFile& file) {
    return (writer_has_event_file && is_event_file(file.path)) || counterparts.contains(without_stamps(file.path));
  });
  std::sort(sum.unique_files.begin(), sum.unique_files.end(), [](const PrivateFile& left, const PrivateFile& right) {
    return std::tie(left.path, left.rank) < std::tie(right.path, right.rank);
  });
  return sum;
}

}  // namespace dlrun
