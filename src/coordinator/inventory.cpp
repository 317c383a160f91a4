#include "coordinator/inventory.hpp"

#include <algorithm>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/soundness.hpp"

namespace dlrun {
namespace {

using Copies = std::vector<const Found*>;  // One for each survey; null where it is missing.

// Why these copies are not one whole checkpoint; absent if they are.
std::optional<Damaged> flaw_of(const std::string& name, const Copies& copies, const std::vector<Survey>& surveys) {
  for (std::size_t index = 0; index < copies.size(); ++index) {
    const Survey& survey = surveys[index];
    if (copies[index] == nullptr) return Damaged{name, format("it is missing on {}", survey.host)};
    const auto& summary = copies[index]->summary;
    if (!summary) return Damaged{name, copies[index]->problem + (surveys.size() > 1 ? " on " + survey.host : "")};
    const Part& part = summary->part;
    if (part.count == 1 || (part.count == survey.part.count && part.node_rank == survey.part.node_rank)) continue;
    return Damaged{
        .name = name,
        .problem =
            format("{} has only node {}'s part of {}; it needs --output-per-node and the same nodes in the same order",
                   survey.host, part.node_rank, part.count),
        .misplaced = true};
  }
  return std::nullopt;
}

// Marks go only once every directory has its manifest, and come back before any manifest goes.
bool is_debris(const Copies& copies) {
  const bool lacks_a_copy = std::find(copies.begin(), copies.end(), nullptr) != copies.end();
  const auto is_unfinished = [&](const Found* copy) {
    // dlrun-out gc on another node may have removed the part that had no manifest.
    return copy != nullptr && (!copy->summary || (lacks_a_copy && copy->summary->part.count == std::ssize(copies)));
  };
  return std::all_of(copies.begin(), copies.end(), [](const Found* copy) { return copy == nullptr || copy->marked; }) &&
         std::any_of(copies.begin(), copies.end(), is_unfinished);
}

Summary summary_of(const Copies& copies) {
  Summary whole = copies[0]->summary.value();
  for (std::size_t index = 1; index < copies.size(); ++index) {
    const Summary& part = copies[index]->summary.value();
    whole.adopted |= part.adopted;
    if (part.part.count > 1) whole.totals += part.totals;
  }
  return whole;
}

}  // namespace

Result<Inventory> take_inventory(const std::vector<Survey>& surveys) {
  Inventory inventory;
  std::map<std::string, Copies> by_name;
  for (std::size_t index = 0; index < surveys.size(); ++index) {
    for (const auto& found : surveys[index].found) {
      if (found.too_new) {
        return Error{format("a later release of dlrun wrote checkpoint {}", found.name),
                     "upgrade dlrun; resuming from an older checkpoint would lose that work"};
      }
      by_name.try_emplace(found.name, surveys.size(), nullptr).first->second[index] = &found;
    }
    inventory.last_sequence = std::max(inventory.last_sequence, last_sequence_of(surveys[index].found));
  }
  for (const auto& [name, copies] : by_name) {
    if (is_debris(copies)) {
      inventory.debris.push_back(name);
    } else if (auto flaw = flaw_of(name, copies, surveys)) {
      inventory.damaged.push_back(std::move(*flaw));
    } else {
      inventory.committed.push_back({name, summary_of(copies)});
      const auto is_marked = [](const Found* copy) { return copy->marked; };
      if (std::any_of(copies.begin(), copies.end(), is_marked)) inventory.needlessly_marked.push_back(name);
    }
  }
  std::sort(inventory.committed.begin(), inventory.committed.end(), is_older);
  return inventory;
}

}  // namespace dlrun
