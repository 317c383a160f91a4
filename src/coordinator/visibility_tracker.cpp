#include "coordinator/visibility_tracker.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

std::optional<Error> first_unseen(const CoordinatorContext& context, const Answers& answers) {
  for (const auto& [agent, done] : answers) {
    if (done.files.empty()) continue;
    return Error{format("{} still does not see {} as it was written, after {}", context.node_of_agent(agent).host,
                        quote(done.files[0].path), describe_duration(kVisibilityLimit)),
                 "check that node's mount of the output directory, and that no rank changes the file meanwhile"};
  }
  return context.first_error(answers);
}

void VisibilityTracker::on_changed(int agent, const std::string& name, Files files) {
  if (is_shared()) unsettled_[{context_.holder_of.at(agent), name}] = {agent, ++serial_, std::move(files)};
}

// A script may delete a file that is being waited for. So each wait is short, and the sources are asked again.
Task<Result<>> VisibilityTracker::settle(std::optional<Source> source) {
  if (!is_shared()) co_return Done();
  const std::int64_t through = serial_;
  const Milliseconds deadline = context_.now() + kVisibilityLimit;
  Assignments looks;
  const auto look_at = [&](int agent) -> Look& {
    return std::get<Look>(looks.try_emplace(agent, Look()).first->second);
  };
  std::map<int, std::vector<std::string>> changed;  // By source.
  for (const auto& [key, publication] : unsettled_) {
    Look& look = look_at(publication.agent);
    look.files.insert(look.files.end(), publication.files.begin(), publication.files.end());
    if (publication.files.empty()) changed[publication.agent].push_back(key.second);
    for (const auto& file : publication.files) changed[publication.agent].push_back(file.path);
  }
  if (source) look_at(source->agent).changed_within = context_.now() - source->since;

  while (true) {
    const auto present = co_await context_.round(looks);
    for (const auto& [agent, done] : present) {
      changed[agent].insert(changed[agent].end(), done.names.begin(), done.names.end());
      looks[agent] = Look{.files = done.files, .afresh = true};
    }
    Assignments waits;
    for (const auto& [agent, holder] : context_.holder_of) {
      AwaitFiles wait{.limit = kSecond};
      for (const auto& [other, done] : present) {
        if (other == agent || context_.holder_of.at(other) != holder) continue;
        wait.files.insert(wait.files.end(), done.files.begin(), done.files.end());
        wait.changed.insert(wait.changed.end(), changed[other].begin(), changed[other].end());
      }
      if (!wait.files.empty() || !wait.changed.empty()) waits.emplace(agent, std::move(wait));
    }
    const auto answers = co_await context_.round(std::move(waits));
    const auto problem = first_unseen(context_, answers);
    // An error is a node that is lost or has shut down. It would answer the same again, and at once.
    if (problem && !context_.first_error(answers) && context_.now() < deadline) continue;
    std::erase_if(unsettled_, [&](const auto& entry) { return entry.second.serial <= through; });
    if (problem) co_return *problem;
    co_return Done();
  }
}

bool VisibilityTracker::is_shared() const {
  return std::any_of(context_.holder_of.begin(), context_.holder_of.end(),
                     [](const auto& entry) { return entry.first != entry.second; });
}

}  // namespace dlrun
