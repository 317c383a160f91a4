#include "audit/ledger.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include "audit/paths.hpp"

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

}  // namespace dlrun
