#include "audit/ledger.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <map>
#include <set>
#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kBookkeeping = 128;  // The list's links, the index, and the allocator's headers.

std::size_t weight_of(const Ledger::Entry& entry) {
  return kBookkeeping + sizeof entry + entry.path.capacity() + entry.new_path.capacity() +
         entry.uses.capacity() * sizeof(Ledger::Use);
}

auto place_of(auto& uses, int rank) {
  return std::partition_point(uses.begin(), uses.end(), [&](const Ledger::Use& use) { return use.rank < rank; });
}

bool clashes_with_any(const Ledger::Use& use, const std::vector<Ledger::Use>& others) {
  return std::any_of(others.begin(), others.end(), [&](const Ledger::Use& other) { return use.clashes_with(other); });
}

}  // namespace

bool Ledger::Use::clashes_with(const Use& other) const {
  return rank != other.rank && is_same_volume(volume, other.volume) && competes() && other.competes() &&
         (changed_file() || other.changed_file());
}

const Ledger::Use* Ledger::Entry::use_of(int rank) const {
  const auto use = place_of(uses, rank);
  return use != uses.end() && use->rank == rank ? &*use : nullptr;
}

std::vector<Ledger::Use> Ledger::Entry::rivals() const {
  // Two uses of each sort stand for the rest, since there may be thousands.
  std::map<std::pair<Volume, bool>, std::vector<Use>> samples;
  for (const Use& use : uses) {
    auto& alike = samples[{use.volume, use.changed_file()}];
    if (use.competes() && alike.size() < 2) alike.push_back(use);
  }
  const auto has_rival = [&](const Use& use) {
    const bool is_anywhere = use.volume == kNetworkVolume;
    for (const Volume volume : {use.volume, kNetworkVolume}) {
      const auto end = is_anywhere ? samples.end() : samples.upper_bound({volume, true});
      for (auto sort = samples.lower_bound({volume, false}); sort != end; ++sort) {
        if (clashes_with_any(use, sort->second)) return true;
      }
    }
    return false;
  };
  std::vector<Use> found;
  std::copy_if(uses.begin(), uses.end(), std::back_inserter(found), has_rival);
  return found;
}

const Ledger::Entry* Ledger::note(const Touch& touch) {
  if (!touch.old_path.empty()) note_new_path(touch);
  if (touch.diverted) return nullptr;
  const auto entry = enter(touch.path);
  auto use = place_of(entry->uses, touch.rank);
  const bool is_newcomer = use == entry->uses.end() || use->rank != touch.rank;
  if (is_newcomer && entry->is_kept && conflict_bytes_ > most_bytes_) {
    ++forgotten_;
    return nullptr;
  }
  bytes_of(*entry) -= weight_of(*entry);
  if (is_newcomer) use = entry->uses.insert(use, {touch.volume, touch.rank});
  use->changes |= 1U << static_cast<unsigned>(touch.change);

  const bool is_new = !entry->is_conflict && clashes_with_any(*use, entry->uses);
  if (is_new) {
    entry->is_conflict = true;
    entry->is_kept = conflict_bytes_ < most_bytes_ && quota_.admit(entry->path);
    if (entry->is_kept) conflicts_.splice(conflicts_.end(), others_, entry);
    if (!entry->is_kept) ++surplus_conflicts_;
  }
  bytes_of(*entry) += weight_of(*entry);
  const Entry* news = is_new && entry->is_kept ? &*entry : nullptr;
  make_room();
  return news;
}

const Ledger::Entry* Ledger::find(std::string_view path) const {
  const auto known = places_.find(path);
  return known == places_.end() ? nullptr : &*known->second;
}

Ledger::Place Ledger::enter(const std::string& path) {
  if (const auto known = places_.find(path); known != places_.end()) {
    if (!known->second->is_kept) others_.splice(others_.end(), others_, known->second);
    return known->second;
  }
  const auto entry = others_.insert(others_.end(), {path});
  places_.emplace(entry->path, entry);
  other_bytes_ += weight_of(*entry);
  return entry;
}

void Ledger::note_new_path(const Touch& touch) {
  const auto known = places_.find(touch.old_path);
  if (known == places_.end()) return;
  Entry& entry = *known->second;
  const auto use = place_of(entry.uses, touch.rank);
  if (use == entry.uses.end() || use->rank != touch.rank || !use->did(FileChange::kRenameAway)) return;
  use->moved_to_private |= touch.diverted;
  bytes_of(entry) -= weight_of(entry);
  entry.had_other_new_paths |= !entry.new_path.empty() && entry.new_path != touch.path;
  entry.new_path = touch.path;
  bytes_of(entry) += weight_of(entry);
  make_room();
}

void Ledger::make_room() {
  for (; other_bytes_ > most_bytes_; ++forgotten_) {
    other_bytes_ -= weight_of(others_.front());
    places_.erase(others_.front().path);
    others_.pop_front();
  }
}

namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

// The lines that speak of a missing file, with those words blanked, since a file may be called "file".
std::string complaints_in(const std::vector<std::string>& lines) {
  static constexpr auto kWordings = std::to_array<std::string_view>(
      {"no such file or directory", "no such file", "filenotfounderror", "notfounderror", "does not exist",
       "doesn't exist", "not found", "enoent", "stale file handle", "cannot be opened"});
  std::string complaints;
  for (std::string line : lines) {
    bool complains = false;
    for (const std::string_view wording : kWordings) {
      const std::size_t at = to_lower(line).find(wording);
      if (at != kNowhere) line.replace(at, wording.size(), " ");
      complains |= at != kNowhere;
    }
    if (complains) complaints += format(" {} ", line);
  }
  return complaints;
}

bool is_in_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || std::string_view("._-=+").find(letter) != kNowhere;
}

// `text` begins and ends with a space. A folder is also named by the path of something in it.
bool names(std::string_view text, std::string_view path) {
  for (std::size_t at = text.find(path, 1); at != kNowhere; at = text.find(path, at + 1)) {
    std::string_view before = text.substr(0, at);
    while (before.ends_with("./")) before.remove_suffix(before.ends_with("../") ? 3 : 2);
    std::string_view after = text.substr(at + path.size());
    if (after.starts_with(". ")) after.remove_prefix(1);
    if (!is_in_name(before.back()) && before.back() != '/' && !after.empty() && !is_in_name(after.front())) return true;
  }
  return false;
}

// The length of the longest end of the path that the text names; the whole, if that end is all that follows the
// working directory.
std::size_t closeness(std::string_view text, const std::string& path, const std::string& directory) {
  const std::string whole = printable(path);
  if (names(text, whole) || names(text, show_path(path, directory))) return kNowhere / 2 + whole.size();
  for (std::size_t slash = 0; slash != kNowhere; slash = whole.find('/', slash + 1)) {
    if (slash + 1 < whole.size() && names(text, std::string_view(whole).substr(slash + 1))) return whole.size() - slash;
  }
  return 0;
}

bool took_away(const Ledger::Use& use, const Death& death) {
  return use.rank != death.rank && (use.did(FileChange::kRemove) || use.did(FileChange::kRenameAway)) &&
         death.shares_file(use);
}

bool was_taken(const Ledger::Entry& entry, const Death& death) {
  return std::any_of(entry.uses.begin(), entry.uses.end(), [&](auto& use) { return took_away(use, death); });
}

// The file itself, or the nearest folder around it.
const Ledger::Entry* find_missed(const Death& death, const Ledger& ledger) {
  for (std::string_view path = death.last_miss; path.starts_with('/'); path = path.substr(0, path.rfind('/'))) {
    if (const auto* entry = ledger.find(path); entry != nullptr && was_taken(*entry, death)) return entry;
  }
  return nullptr;
}

const Ledger::Entry* find_entry(const Death& death, const Ledger& ledger) {
  const std::string complaints = complaints_in(death.last_words);
  const Ledger::Entry* missed = find_missed(death, ledger);
  // Programs survive most misses, so one counts for nothing against an exception about something else.
  const bool has_raised = !death.last_words.empty() && death.last_words.front().starts_with("File \"");
  if (complaints.empty()) return has_raised ? nullptr : missed;
  const std::string missed_name = printable(death.last_miss.substr(death.last_miss.rfind('/') + 1));
  if (missed != nullptr && complaints.find(missed_name) != kNowhere) return missed;

  const Ledger::Entry* best = nullptr;
  std::size_t closest = 1;
  for (const auto* entries : {&ledger.conflicts(), &ledger.others()}) {
    for (const auto& entry : *entries) {
      const std::size_t found = was_taken(entry, death) ? closeness(complaints, entry.path, death.directory) : 0;
      if (found < closest) continue;
      closest = found;
      best = &entry;
    }
  }
  return best != nullptr || has_raised ? best : missed;
}

std::string describe_with_hosts(const std::vector<int>& ranks, const Plan& plan) {
  std::set<std::string> hosts;
  for (const int rank : ranks) hosts.insert(plan.node_of(rank).host);
  return format("{} on {}", describe_ranks(ranks), join_briefly({hosts.begin(), hosts.end()}));
}

std::string hint_about(const Ledger::Entry& entry, const Death& death) {
  const std::string flag = flag_for({entry.path}, death.directory);
  if (std::any_of(entry.uses.begin(), entry.uses.end(), [](auto& use) { return use.moved_to_private; }))
    return "--writer-only covers the new name, but must cover the temporary name too; add " + flag;
  const Ledger::Use* own = entry.use_of(death.rank);
  if ((own == nullptr || !own->competes()) && death.last_miss.empty())
    return "a rank must not take a file away before the others are done with it; put a barrier between the two";
  const std::string other = entry.new_path.empty() ? flag : flag_for({entry.new_path}, death.directory);
  return format("to leave it to the writer, add {}{}", flag, other == flag ? "" : " " + other);
}

}  // namespace

std::optional<MissingFile> find_missing_file(const Death& death, const Ledger& ledger, const Plan& plan) {
  const Ledger::Entry* entry = find_entry(death, ledger);
  if (entry == nullptr) return std::nullopt;
  MissingFile missing{.path = entry->path, .hint = hint_about(*entry, death)};
  for (const auto& use : entry->uses) {
    if (!took_away(use, death)) continue;
    if (use.did(FileChange::kRenameAway)) missing.renamed_by.push_back(use.rank);
    if (use.did(FileChange::kRemove)) missing.removed_by.push_back(use.rank);
  }
  std::vector<std::string> deeds;
  if (!missing.renamed_by.empty()) {
    if (!entry->had_other_new_paths) missing.new_path = entry->new_path;
    deeds.push_back(
        format("{} had renamed{}", describe_with_hosts(missing.renamed_by, plan),
               missing.new_path.empty() ? "" : format(" to '{}'", show_path(missing.new_path, death.directory))));
  }
  if (!missing.removed_by.empty()) deeds.push_back(describe_with_hosts(missing.removed_by, plan) + " had removed");
  missing.summary = format("it missed '{}', which {}", show_path(entry->path, death.directory), join(deeds, " and "));
  return missing;
}

}  // namespace dlrun
