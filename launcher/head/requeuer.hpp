#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launch/launch.hpp"
#include "os/event_loop.hpp"
#include "slurm/requeue.hpp"

namespace dlrun {

// The head's side of --requeue. Slurm announces no change of a time limit, so this asks: seldom while the end is
// far, and once more when the time has come.
class Requeuer {
 public:
  // `on_due` is called once, with the time that is left.
  Requeuer(const Launch& launch, std::function<void(Milliseconds)> on_due);

  // Stops watching the time.
  void close();

  // Once the loop has ended and the report is written. It says what it does with `tell`.
  void finish(bool has_saved, bool has_resumed, const std::function<void(FinalNotice)>& tell);

 private:
  void ask();
  void read_answer();
  void decide();
  bool await_other_runs();

  const Milliseconds lead_;
  const std::function<void(Milliseconds)> on_due_;
  const Environment environment_ = current_environment();
  const BatchJob job_;
  const std::string address_;  // Its abstract addresses begin so, and those of the batch job's other runs.
  Descriptor presence_;
  std::optional<Command> query_;
  std::optional<Milliseconds> end_;

  Timer next_question_;
  Timer timeout_;
  pid_t squeue_ = 0;
  Watch answer_;
  std::string answer_text_;
};

}  // namespace dlrun
