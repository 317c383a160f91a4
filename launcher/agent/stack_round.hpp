#pragma once

#include <memory>

#include "agent/stack_search.hpp"
#include "agent/workers.hpp"

namespace dlrun {

// Takes the stacks of one node's ranks within a time limit. Each rank has a thread, since reading one can block for
// ever; tools run as helpers, a few at a time.
class StackRound : public std::enable_shared_from_this<StackRound> {
 public:
  // Is called once, from the loop, and must let go of the round.
  using Handler = std::function<void(std::vector<RankView>)>;

  StackRound(Workers& workers, std::vector<RankView> views, Handler on_done);
  ~StackRound();
  StackRound(const StackRound&) = delete;
  StackRound& operator=(const StackRound&) = delete;

  void start(const Environment& environment, Milliseconds limit);

 private:
  struct Task {
    enum class Stage : std::uint8_t { kReading, kQueued, kInTool, kDone };

    Stage stage = Stage::kReading;
    StackFinding finding{.problem = "its memory could not be read in time, as on a stalled file system"};
    pid_t tool = 0;
    Watch pipe;
    std::string output;
  };

  void advance();
  void start_tool(Task& task);
  void read_tool(Task& task);
  void finish();

  Workers& workers_;
  std::vector<RankView> views_;
  std::vector<Task> tasks_;  // One for each view.
  Handler on_done_;
  Timer limit_;
};

}  // namespace dlrun
