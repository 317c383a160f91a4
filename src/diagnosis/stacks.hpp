#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/inspection.hpp"

namespace dlrun {

struct StackGroup {
  std::vector<int> ranks;
  std::vector<Frame> stack;
};

// Ranks with equal stacks, the smallest group first. Those without a stack are left out.
std::vector<StackGroup> group_stacks(const std::vector<RankView>& views);

// The group that is not where the others are; null if none stands out.
const StackGroup* odd_group(const std::vector<StackGroup>& groups);

// Whether its innermost frame is in a collective, or in a call to dlrun.
bool is_waiting_for_ranks(const std::vector<Frame>& stack);

// Python's own queues, locks and futures are waited for in its library, and a collective never is.
bool is_in_pythons_library(const std::vector<Frame>& stack);
bool is_in_send_or_recv(const std::vector<Frame>& stack);

bool is_being_debugged(const RankView& view);

// False once Python has left the main module, and for a stack that is not Python's.
bool is_in_script(const std::vector<Frame>& stack);

// The innermost one that is not a library's. The stack is not empty.
const Frame& own_frame(const std::vector<Frame>& stack);

// What a rank with this stack is doing, as far as its libraries' names tell: "saving", or empty.
std::string activity_of(const std::vector<Frame>& stack);

// "rank 3 is", "ranks 1-2 are".
std::string with_verb(const std::vector<int>& ranks, std::string_view one, std::string_view several);

// "train.py:31 in main".
std::string describe(const Frame& frame);

// "rank 0 is at train.py:31 in main; ranks 1-7 are at train.py:40 in main".
std::string summarise_stacks(const std::vector<StackGroup>& groups);

// The stacks themselves, outermost frame first, within these limits.
std::vector<std::string> list_stacks(const std::vector<StackGroup>& groups, std::size_t most_groups,
                                     std::size_t most_frames);

}  // namespace dlrun
