#include "audit/audit.hpp"

#include <algorithm>
#include <tuple>
#include "audit/findings.hpp"
#include "audit/ledger.hpp"
#include "audit/paths.hpp"
#include "audit/stamps.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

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

namespace {

constexpr std::size_t kMostAnnouncements = 20;
constexpr std::size_t kMostKindsOfClutter = 32;

// A rank names a file by way of the links in the job's directories, and the ledger does not.
void follow_link(std::string& line, const std::string& given, const std::string& real) {
  if (given.empty() || given == real) return;
  const std::string from = printable(given) + '/';
  const std::string to = printable(real) + '/';
  for (auto at = line.find(from); at != std::string::npos; at = line.find(from, at + 1)) {
    if (at == 0 || std::string_view(" '\"[(=").find(line[at - 1]) != std::string_view::npos)
      line.replace(at, from.size(), to);
  }
}

}  // namespace

bool writes_in_place(const JobSpec& job, const NodePlan& node, int rank) {
  return rank == job.output.writer_rank || (job.output.per_node && rank == node.first_rank);
}

std::vector<std::string> Audit::take(int agent, const Writes& writes) {
  if (writes.node) greet(agent, *writes.node);
  std::vector<std::string> news;
  for (const Touch& touch : writes.touches) {
    if (!is_rank(touch.rank) || touch.change > FileChange::kMissRename || !touch.path.starts_with('/')) continue;
    if (touch.diverted) found_.diverted_ranks.insert(touch.rank);
    note_clutter(touch);
    const Ledger::Entry* entry = ledger_.note(touch);
    if (entry != nullptr && found_.audited && announced_shapes_.size() < kMostAnnouncements &&
        announced_shapes_.insert(shape_of(entry->path)).second)
      news.push_back(announce(conflict_of(*entry), found_.directory));
  }
  found_.forgotten += writes.dropped;
  for (const Touch& miss : writes.last_misses) {
    if (is_rank(miss.rank)) last_misses_[miss.rank] = miss.path;
  }
  for (const auto& pattern : writes.matched_patterns) found_.patterns[pattern] = true;
  if (writes.survey && unsurveyed_.erase(agent) > 0) diversions_.add(*writes.survey);
  return news;
}

// Nodes that join have flags of their own.
void Audit::greet(int agent, const GuardedNode& node) {
  found_.audited |= node.audits;
  for (const auto& pattern : node.patterns) found_.patterns.try_emplace(pattern, false);
  if (!node.patterns.empty()) unsurveyed_.insert(agent);
  nodes_[agent] = node;
  found_.directory = nodes_.begin()->second.directory;
}

void Audit::note_clutter(const Touch& touch) {
  const bool is_folder = touch.change == FileChange::kMakeDirectory;
  if (touch.diverted || (!is_folder && touch.change != FileChange::kWrite)) return;
  const bool is_event = !is_folder && is_event_file(touch.path);
  writer_has_event_file_ |= is_event && is_writer(touch.rank);
  if (!found_.audited || touch.path.find(format("/ranks/{}/", touch.rank)) != std::string::npos) return;
  if (is_event) first_made_[std::string(kEventFileGlob)].try_emplace(touch.rank, touch.path);
  const auto folder = find_stamped_folder(touch.path, is_folder, found_.directory);
  if (folder && (first_made_.size() < kMostKindsOfClutter || first_made_.contains(folder->glob)))
    first_made_[folder->glob].try_emplace(touch.rank, folder->path);
}

Conflict Audit::conflict_of(const Ledger::Entry& entry) const {
  Conflict conflict{.path = entry.path, .attempt = attempt_, .new_path = entry.new_path};
  bool all_lead = true;
  bool any_has_company = false;
  for (const Ledger::Use& use : entry.rivals()) {
    for (const auto& [change, name, words] : kChangeNames) {
      if (use.did(change)) conflict.changes[change].insert(use.rank);
    }
    const NodePlan& node = plan_.node_of(use.rank);
    if (conflict.hosts.empty() || conflict.hosts.back() != node.host) conflict.hosts.push_back(node.host);
    all_lead &= use.rank == node.first_rank;
    any_has_company |= node.workers > 1;
  }
  conflict.among_node_leaders = all_lead && any_has_company;
  return conflict;
}

std::optional<MissingFile> Audit::explain(int rank, std::vector<std::string> last_words) const {
  const int agent = plan_.node_of(rank).agent;
  if (!nodes_.contains(agent)) return std::nullopt;
  const GuardedNode& node = nodes_.at(agent);
  for (auto& line : last_words) {
    follow_link(line, job_.output.directory, node.output_directory);
    follow_link(line, job_.directory, node.directory);
  }
  const auto shares_file = [&](const Ledger::Use& use) {
    return use.volume == kNetworkVolume || plan_.node_of(use.rank).agent == agent ||
           std::find(node.volumes.begin(), node.volumes.end(), use.volume) != node.volumes.end();
  };
  const std::string last_miss = last_misses_.contains(rank) ? last_misses_.at(rank) : "";
  return find_missing_file({rank, std::move(last_words), last_miss, node.directory, shares_file}, ledger_, plan_);
}

Findings Audit::findings(bool has_succeeded) const {
  Findings findings = found_;
  findings.forgotten += ledger_.forgotten();
  if (findings.audited) {
    for (const auto& entry : ledger_.conflicts()) findings.conflicts.push_back(conflict_of(entry));
    findings.surplus_conflicts = ledger_.surplus_conflicts();
  }
  for (const auto& [glob, first_by_rank] : first_made_) {
    const auto differ = [](const auto& one, const auto& next) { return one.second != next.second; };
    if (std::adjacent_find(first_by_rank.begin(), first_by_rank.end(), differ) != first_by_rank.end())
      findings.clutter.push_back({glob, first_by_rank});
  }
  // After a failure, a node may have been stopped before it began.
  for (const NodePlan& node : plan_.nodes) {
    if (has_succeeded && !nodes_.contains(node.agent)) findings.unguarded_hosts.push_back(node.host);
  }
  if (findings.patterns.empty()) return findings;

  Diversion diversion = diversions_.sum_up(
      ledger_, [this](int rank) { return is_writer(rank); }, writer_has_event_file_);
  diversion.attempt = attempt_;
  diversion.folder = nodes_.empty() ? "" : nodes_.begin()->second.private_root;
  diversion.is_complete &= unsurveyed_.empty();
  if (diversion.files > 0 || !diversion.is_complete) findings.diversions.push_back(std::move(diversion));
  return findings;
}

}  // namespace dlrun
