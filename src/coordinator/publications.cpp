#include "coordinator/publications.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

void Publications::begin(const Caller& caller, const std::string& name) {
  const auto [publisher, is_new] = publisher_of_.try_emplace(name_key(caller, name), caller.rank);
  if (!is_new && !context_.is_standalone) {
    return context_.refuse({caller}, {"conflict", format("{} cannot publish {} while {} is publishing it; let only the "
                                                         "writer publish it, or give each rank its own name",
                                                         context_.describe_rank(caller.rank), quote(name),
                                                         context_.describe_rank(publisher->second))});
  }
  open_[caller] = {name};
  context_.keep(stage(caller));
}

void Publications::remove(const Caller& caller, const std::string& name) {
  context_.keep(finish(caller, {OnPublication::Action::kRemove, name}));
}

void Publications::commit(const Caller& caller) {
  Publication& publication = open_.at(caller);
  publication.busy = true;
  context_.keep(finish(caller, {OnPublication::Action::kInstall, publication.name, publication.staged}));
}

void Publications::abort(const Caller& caller) { context_.keep(discard(caller)); }

void Publications::hang_up(const Caller& caller) {
  const auto found = open_.find(caller);
  if (found == open_.end()) return;
  found->second.hung_up = true;
  if (!found->second.busy) abort(caller);
}

// Each node's leader publishes the same names under --output-per-node.
std::pair<int, std::string> Publications::name_key(const Caller& caller, const std::string& name) const {
  return {context_.output().per_node ? caller.agent : kEveryAgent, name};
}

Task<> Publications::stage(Caller caller) {
  Publication& publication = open_.at(caller);
  const OnPublication work{OnPublication::Action::kStage, publication.name};
  const auto answers = co_await context_.round(caller.agent, work);
  if (const auto error = context_.first_error(answers)) {
    close(caller);
    context_.refuse({caller},
                    io_refusal({format("cannot publish {}: {}", quote(work.name), error->message), error->hint}));
    co_return Done();
  }
  publication.staged = answers.at(caller.agent).staged;
  publication.busy = false;
  if (publication.hung_up) {
    abort(caller);
  } else {
    context_.reply({caller}, {publication.staged});
  }
  co_return Done();
}

Task<> Publications::finish(Caller caller, OnPublication work) {
  const auto answers = co_await context_.round(caller.agent, work);
  const auto error = context_.first_error(answers);
  if (work.action == OnPublication::Action::kInstall) close(caller);
  if (error) {
    context_.refuse({caller}, io_refusal(*error));
  } else {
    visibility_.on_changed(caller.agent, work.name, answers.at(caller.agent).files);
    context_.reply({caller});
  }
  co_return Done();
}

// The name is free at once, since nothing more can happen to it.
Task<> Publications::discard(Caller caller) {
  const Publication publication = open_.at(caller);
  close(caller);
  const OnPublication work{OnPublication::Action::kDiscard, publication.name, publication.staged};
  co_await context_.round(caller.agent, work);
  if (!publication.hung_up) context_.reply({caller});
  co_return Done();
}

void Publications::close(const Caller& caller) {
  publisher_of_.erase(name_key(caller, open_.extract(caller).mapped().name));
}

}  // namespace dlrun
