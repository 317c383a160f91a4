#include "coordinator/publications.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

void Publications::begin(const Caller& caller, const std::string& name) {
  const auto [lease, is_new] = publisher_of_.try_emplace(lease_key(caller, name), caller.rank);
  if (!is_new) {
    return desk_.refuse({caller}, {"conflict", format("{} cannot publish {} while {} is publishing it; let only the "
                                                      "writer publish it, or give each rank its own name",
                                                      desk_.describe_rank(caller.rank), quote(name),
                                                      desk_.describe_rank(lease->second))});
  }
  open_[caller] = {name};
  desk_.keep(stage(caller));
}

void Publications::remove(const Caller& caller, const std::string& name) {
  desk_.keep(finish(caller, {OnPublication::Action::kRemove, name}));
}

void Publications::commit(const Caller& caller) {
  Publication& publication = open_.at(caller);
  publication.busy = true;
  desk_.keep(finish(caller, {OnPublication::Action::kInstall, publication.name, publication.staged}));
}

void Publications::abort(const Caller& caller) { desk_.keep(discard(caller)); }

void Publications::hang_up(const Caller& caller) {
  const auto found = open_.find(caller);
  if (found == open_.end()) return;
  found->second.hung_up = true;
  if (!found->second.busy) abort(caller);
}

// Each node's leader publishes the same names under --output-per-node.
std::pair<int, std::string> Publications::lease_key(const Caller& caller, const std::string& name) const {
  return {desk_.output().per_node ? caller.agent : kEveryAgent, name};
}

Task<> Publications::stage(Caller caller) {
  Publication& publication = open_.at(caller);
  const OnPublication work{OnPublication::Action::kStage, publication.name};
  const auto answers = co_await desk_.round(caller.agent, work);
  if (const auto error = desk_.first_error(answers)) {
    close(caller);
    desk_.refuse({caller},
                 io_refusal({format("cannot publish {}: {}", quote(work.name), error->message), error->hint}));
    co_return Done();
  }
  publication.staged = answers.at(caller.agent).staged;
  publication.busy = false;
  if (publication.hung_up) {
    abort(caller);
  } else {
    desk_.reply({caller}, {publication.staged});
  }
  co_return Done();
}

Task<> Publications::finish(Caller caller, OnPublication work) {
  const auto answers = co_await desk_.round(caller.agent, work);
  const auto error = desk_.first_error(answers);
  if (work.action == OnPublication::Action::kInstall) close(caller);
  if (error) {
    desk_.refuse({caller}, io_refusal(*error));
  } else {
    sightings_.on_changed(caller.agent, work.name, answers.at(caller.agent).files);
    desk_.reply({caller});
  }
  co_return Done();
}

// The name is free at once, since nothing more can happen to it.
Task<> Publications::discard(Caller caller) {
  const Publication publication = open_.at(caller);
  close(caller);
  const OnPublication work{OnPublication::Action::kDiscard, publication.name, publication.staged};
  co_await desk_.round(caller.agent, work);
  if (!publication.hung_up) desk_.reply({caller});
  co_return Done();
}

void Publications::close(const Caller& caller) {
  publisher_of_.erase(lease_key(caller, open_.extract(caller).mapped().name));
}

}  // namespace dlrun
