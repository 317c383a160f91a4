#include "diagnosis/stacks.hpp"

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kSummarisedGroups = 4;

bool is_under(const Frame& frame, std::initializer_list<std::string_view> folders) {
  return std::any_of(folders.begin(), folders.end(),
                     [&](auto part) { return frame.file.find(part) != std::string::npos; });
}

bool awaits_other_ranks(const StackGroup& group) { return is_waiting_for_ranks(group.stack); }

}  // namespace

const Frame& own_frame(const std::vector<Frame>& stack) {
  const auto own = std::find_if(stack.begin(), stack.end(), [](const Frame& frame) {
    return frame.line > 0 && !is_under(frame, {"-packages/", "/lib/python", "<frozen", "/dlrun/_", "/_dlrun_hooks/",
                                               "/sysdeps/", "/nptl/", "/csu/"});
  });
  return own == stack.end() ? stack.front() : *own;
}

std::string activity_of(const std::vector<Frame>& stack) {
  const auto is_named = [](const Frame& frame, std::initializer_list<std::string_view> words) {
    const auto parts = split(frame.function, '_');
    return std::ranges::find_first_of(parts, words) != parts.end();
  };
  for (const Frame& frame : stack) {
    if (is_under(frame, {"/torch/_inductor/compile_fx.py", "/torch/_dynamo/convert_frame.py", "/triton/compiler/",
                         "/torch/utils/cpp_extension.py"}))
      return "compiling";
    if (is_named(frame, {"save"}) && !is_named(frame, {"backward"})) return "saving";
    if (is_named(frame, {"eval", "evaluate", "evaluation", "validate", "validation"})) return "evaluating";
  }
  const auto loads = [](const Frame& frame) { return is_under(frame, {"/torch/utils/data/"}); };
  return std::ranges::any_of(stack, loads) ? "loading data" : "";
}

std::vector<StackGroup> group_stacks(const std::vector<RankView>& views) {
  std::vector<StackGroup> groups;
  std::map<std::string, std::size_t> index_of;
  for (const auto& view : views) {
    if (view.stack.empty()) continue;
    std::string key;
    for (const auto& frame : view.stack) key += describe(frame) + "\n";
    const auto [entry, is_new] = index_of.try_emplace(std::move(key), groups.size());
    if (is_new) groups.push_back({{}, view.stack});
    groups[entry->second].ranks.push_back(view.rank);
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](auto& left, auto& right) { return left.ranks.size() < right.ranks.size(); });
  return groups;
}

// Those in a collective wait for the one that is not, even where they have got to different collectives.
const StackGroup* odd_group(const std::vector<StackGroup>& groups) {
  if (groups.size() < 2) return nullptr;
  if (groups[0].ranks.size() < groups[1].ranks.size() && groups.size() == 2) return groups.data();
  if (std::count_if(groups.begin(), groups.end(), awaits_other_ranks) + 1 == std::ssize(groups))
    return &*std::find_if_not(groups.begin(), groups.end(), awaits_other_ranks);
  return groups[0].ranks.size() < groups[1].ranks.size() ? groups.data() : nullptr;
}

bool is_waiting_for_ranks(const std::vector<Frame>& stack) {
  return !stack.empty() && is_under(stack.front(), {"/torch/distributed/", "/torch/nn/parallel/", "/torch/autograd/",
                                                    "/dlrun/_", "/_dlrun_hooks/agent.py", "/horovod/"});
}

bool is_in_pythons_library(const std::vector<Frame>& stack) {
  return !stack.empty() && is_under(stack.front(), {"/lib/python"}) && !is_under(stack.front(), {"-packages/"});
}

bool is_in_send_or_recv(const std::vector<Frame>& stack) {
  return !stack.empty() && (stack.front().function == "send" || stack.front().function == "recv");
}

bool is_being_debugged(const RankView& view) {
  return view.state == RankState::kDebugged ||
         std::any_of(view.stack.begin(), view.stack.end(), [](const Frame& frame) {
           return frame.file.ends_with("/bdb.py") || frame.file.ends_with("/pdb.py") ||
                  frame.function == "do_wait_suspend" || frame.function == "wait_for_client";
         });
}

bool is_in_script(const std::vector<Frame>& stack) {
  return !stack.empty() && (stack.back().function == "<module>" || stack.back().function == "_run_module_as_main");
}

std::string with_verb(const std::vector<int>& ranks, std::string_view one, std::string_view several) {
  return format("{} {}", describe_ranks(ranks), ranks.size() == 1 ? one : several);
}

std::string describe(const Frame& frame) {
  if (frame.file.empty()) return printable(frame.function);
  return printable(format("{}{} in {}", frame.file, frame.line > 0 ? format(":{}", frame.line) : "", frame.function));
}

std::string summarise_stacks(const std::vector<StackGroup>& groups) {
  std::vector<std::string> parts;
  for (std::size_t index = 0; index < std::min(groups.size(), kSummarisedGroups); ++index) {
    const auto& [ranks, stack] = groups[index];
    parts.push_back(format("{} at {}", with_verb(ranks, "is", "are"), describe(own_frame(stack))));
  }
  if (groups.size() > parts.size())
    parts.push_back(format("the rest are in {}", count_of(std::ssize(groups) - std::ssize(parts), "other place")));
  return join(parts, "; ");
}

std::vector<std::string> list_stacks(const std::vector<StackGroup>& groups, std::size_t most_groups,
                                     std::size_t most_frames) {
  std::vector<std::string> lines;
  for (std::size_t index = 0; index < std::min(groups.size(), most_groups); ++index) {
    const auto& [ranks, stack] = groups[index];
    lines.push_back(describe_ranks(ranks) + ":");
    // The user's own line is shown however deep the libraries go.
    const auto own = static_cast<std::size_t>(&own_frame(stack) - stack.data());
    const std::size_t outer = stack.size() - std::min(stack.size(), std::max(own + 1, most_frames));
    if (outer > 0) lines.push_back(format("  ({} further out)", outer));
    if (own >= most_frames) lines.push_back("  " + describe(stack[own]));
    if (own > most_frames) lines.push_back(format("  ({} in between)", own - most_frames));
    for (std::size_t depth = std::min(stack.size(), most_frames); depth > 0; --depth)
      lines.push_back("  " + describe(stack[depth - 1]));
  }
  return lines;
}

}  // namespace dlrun
