#include "coordinator/archive.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "coordinator/sightings.hpp"

namespace dlrun {
namespace {

// Largest first, each to the node with the least so far. Gives positions in `files`.
std::vector<std::vector<std::size_t>> share_out(const Files& files, std::size_t nodes) {
  std::vector<std::size_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](auto left, auto right) { return files[left].size > files[right].size; });
  std::set<std::pair<std::int64_t, std::size_t>> loads;
  for (std::size_t node = 0; node < nodes; ++node) loads.emplace(0, node);
  std::vector<std::vector<std::size_t>> shares(nodes);
  for (const std::size_t position : order) {
    const auto [load, node] = loads.extract(loads.begin()).value();
    shares[node].push_back(position);
    loads.emplace(load + files[position].size + 1, node);
  }
  return shares;
}

bool have_same_sizes(const Files& left, const Files& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& one, const auto& other) {
    return one.path == other.path && one.size == other.size;
  });
}

}  // namespace

std::string Archive::newest() const { return newest_ ? newest_->name : ""; }

std::string Archive::advice_on_full_disk() const {
  if (!newest_) return "";
  return advise_on_full_disk(desk_.output().retention, std::ssize(committed_), newest_->summary.totals.bytes);
}

// The job's id is random, so a name is never that of a folder which a killed run may still be writing to.
Committed Archive::reserve(std::int64_t step) {
  const std::int64_t sequence = ++last_sequence_;
  const auto token = std::hash<std::string>()(format("{} {} {}", desk_.job().id, desk_.attempt(), sequence));
  return {checkpoint_name(step, static_cast<std::uint32_t>(token)),
          {.step = step,
           .sequence = sequence,
           .job = desk_.job().id,
           .attempt = desk_.attempt(),
           .world_size = desk_.plan().world_size}};
}

Task<Result<>> Archive::create(Committed checkpoint) {
  const std::string& name = checkpoint.name;
  if (!std::exchange(has_begun_saving_, true)) co_await make_room(checkpoint.summary.step);
  const std::int64_t room = newest_ ? newest_->summary.totals.bytes : 0;
  Desk::Assignments creations;
  for (const auto& [keeper, part] : keepers_) {
    creations.emplace(keeper, OnCheckpoints{Action::kCreate, {name}, room / part.count});
  }
  const auto answers = co_await desk_.round(std::move(creations));
  if (const auto error = desk_.first_error(answers)) co_return *error;
  Listings folder;
  for (const auto& [keeper, part] : keepers_) folder[keeper].push_back({checkpoint_path(name)});
  co_return co_await await_on_followers(std::string(), std::move(folder));
}

Task<Result<>> Archive::commit(Committed checkpoint) {
  const std::vector<std::string> names{checkpoint.name};
  const auto sealed = co_await seal(checkpoint);
  if (!sealed) {
    still_written_.erase(checkpoint.name);
    co_await remove(names);
    co_return Error{format("step {} was not committed: {}", checkpoint.summary.step, sealed.error().message),
                    sealed.error().hint};
  }
  committed_.push_back(*sealed);
  if (!newest_ || is_older(*newest_, *sealed)) newest_ = *sealed;
  note_progress();
  checked_.insert(checkpoint.name);
  unannounced_.insert(checkpoint.name);
  co_await tidy(Action::kUnmark, names);

  Listings manifest;
  for (const auto& [keeper, part] : keepers_) manifest[keeper].push_back({std::string(kManifestName)});
  const auto seen = co_await await_on_followers(checkpoint_path(checkpoint.name), std::move(manifest));
  unannounced_.erase(checkpoint.name);
  if (seen) co_await prune(sealed->summary.assessment.run);
  // From now on it is an older checkpoint, to be checked before another goes in its favour.
  checked_.erase(checkpoint.name);
  still_written_.erase(checkpoint.name);
  if (!seen) {
    co_return Error{format("step {} is committed, but {}", checkpoint.summary.step, seen.error().message),
                    seen.error().hint};
  }
  co_return Done();
}

Task<Result<Committed>> Archive::seal(Committed checkpoint) {
  auto listings = co_await sync(checkpoint.name);
  if (listings && desk_.output().checksum) listings = co_await hash(checkpoint.name, std::move(*listings));
  if (!listings) co_return listings.error();

  const bool empty = std::ranges::all_of(*listings, [](const auto& listing) { return listing.second.empty(); });
  if (empty && has_files_) co_return empty_checkpoint_error();

  RankFiles rank_files(checkpoint.summary.world_size);
  for (const auto& [keeper, files] : *listings) {
    checkpoint.summary.totals += totals_of(files);
    rank_files.add(files);
  }
  Judged judged = assess_save(checkpoint, committed_, resumed_, rank_files.lack_since(rank_files_));
  checkpoint.summary.assessment = judged.assessment;

  Desk::Assignments writes;
  for (const auto& [keeper, part] : keepers_) {
    checkpoint.summary.part = part;
    writes.emplace(keeper, WriteManifest{checkpoint.name, {checkpoint.summary, std::move((*listings)[keeper])}});
  }
  const auto answers = co_await desk_.round(std::move(writes));
  if (const auto error = desk_.first_error(answers)) co_return *error;

  has_files_ = !empty || has_files_;
  if (judged.assessment.flaw.empty()) rank_files_ = std::move(rank_files);
  for (auto& warning : judged.warnings) desk_.warn(std::move(warning));
  if (std::string reason = suspicion_of(checkpoint.summary); !reason.empty()) {
    constexpr std::size_t kMostSuspects = 100;
    if (suspects_.size() == kMostSuspects) suspects_.erase(suspects_.begin() + 1);  // The first shows when it began.
    suspects_.push_back({checkpoint_path(desk_.output().directory, checkpoint.name), std::move(reason)});
  }
  if (empty) warn_once("a checkpoint was committed with no file in it; does the script save somewhere else?");
  const auto& best = desk_.output().retention.best;
  const auto& metrics = checkpoint.summary.metrics;
  if (best && std::none_of(metrics.begin(), metrics.end(), [&](const auto& one) { return one.name == best->metric; })) {
    warn_once(format("a checkpoint has no metric {}, so --keep-best cannot rank it", quote(best->metric)));
  }
  co_return checkpoint;
}

// Only the node that wrote a file can flush it, and only that node is sure to see it whole. So all are asked.
Task<Result<Archive::Listings>> Archive::sync(std::string name) {
  Desk::Assignments syncs;
  for (const auto& [agent, keeper] : desk_.keeper_of) syncs.emplace(agent, OnCheckpoints{Action::kSync, {name}});
  const auto answers = co_await desk_.round(std::move(syncs));
  if (const auto error = desk_.first_error(answers)) co_return *error;

  std::map<int, std::map<std::string, std::int64_t>> sizes;
  for (const auto& [agent, done] : answers) {
    if (!done.open_files.empty() && still_written_.insert(name).second) {
      desk_.warn(
          format("checkpoint {} may be incomplete: a worker on {} has voted with {} still open for writing; "
                 "close the files first. No older checkpoint goes in its favour now",
                 name, desk_.node_of_agent(agent).host, quote(done.open_files.front())));
    }
    auto& known = sizes[desk_.keeper_of.at(agent)];
    for (const auto& file : done.files) known[file.path] = std::max(known[file.path], file.size);
  }
  Listings listings;
  for (const auto& [keeper, known] : sizes) {
    for (const auto& [path, size] : known) listings[keeper].push_back({path, size});
  }

  Desk::Assignments waits;
  for (const auto& [agent, done] : answers) {
    const Files& all = listings[desk_.keeper_of.at(agent)];
    if (!have_same_sizes(all, done.files))
      waits.emplace(agent, AwaitFiles{checkpoint_path(name), all, kVisibilityLimit});
  }
  const auto unseen = co_await desk_.round(std::move(waits));
  if (const auto error = first_unseen(desk_, unseen)) co_return *error;
  co_return listings;
}

Task<Result<Archive::Listings>> Archive::hash(std::string name, Listings listings) {
  std::map<int, std::vector<int>> sharers;
  for (const auto& [agent, keeper] : desk_.keeper_of) sharers[keeper].push_back(agent);
  Desk::Assignments hashes;
  for (const auto& [keeper, files] : listings) {
    const auto shares = share_out(files, sharers[keeper].size());
    for (std::size_t node = 0; node < shares.size(); ++node) {
      HashFiles work{name};
      for (const std::size_t position : shares[node])
        work.files.push_back({files[position].path, files[position].size});
      if (!work.files.empty()) hashes.emplace(sharers[keeper][node], std::move(work));
    }
  }
  const auto answers = co_await desk_.round(std::move(hashes));
  if (const auto error = desk_.first_error(answers)) co_return *error;

  std::map<std::pair<int, std::string>, std::string> computed;
  for (const auto& [agent, done] : answers) {
    for (const auto& file : done.files) computed[{desk_.keeper_of.at(agent), file.path}] = file.hash;
  }
  for (auto& [keeper, files] : listings) {
    for (auto& file : files) file.hash = computed[{keeper, file.path}];
  }
  co_return listings;
}

Task<Desk::Answers> Archive::on_keepers(Action action, std::vector<std::string> names) {
  Desk::Assignments assignments;
  for (const auto& [keeper, part] : keepers_) {
    if (!names.empty()) assignments.emplace(keeper, OnCheckpoints{action, names});
  }
  return desk_.round(std::move(assignments));
}

Task<Result<>> Archive::await_on_followers(std::string folder, Listings listings) {
  Desk::Assignments waits;
  for (const auto& [agent, keeper] : desk_.keeper_of) {
    if (agent != keeper) waits.emplace(agent, AwaitFiles{folder, listings[keeper], kVisibilityLimit});
  }
  const auto answers = co_await desk_.round(std::move(waits));
  if (const auto error = first_unseen(desk_, answers)) co_return *error;
  co_return Done();
}

void Archive::warn_once(std::string text) {
  if (warnings_.insert(text).second) desk_.warn(std::move(text));
}

}  // namespace dlrun
