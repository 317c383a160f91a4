// All that a terminal and a job's head say to each other. The terminal has the user's streams and signals, and the head
// runs the job. They share no state, and neither waits for an answer.
//
//   head:      AttemptStarted  Output ...               JobEnded           FinalNotice ...  Exit
//   terminal:                      OutputTaken ...                Flushed
//
// A change here is a change of protocol: raise kProtocol in version.hpp. A unit test fails until that is done.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "protocol/messages.hpp"

namespace dlrun {

// From the terminal to the head.

// The user has sent a signal that ends a job. SIGINT kills one that is stopping already.
struct StopJob {
  int signal = 0;
};

// The process that the user had started is gone.
struct KillJob {
  Milliseconds timeout = 0;  // How long the nodes have to confirm it.
};

// Ctrl-Z, and the fg or bg that follows.
struct SuspendJob {
  bool is_suspended = true;
};

// SIGUSR1 or SIGUSR2, for the ranks.
struct UserSignal {
  int number = 0;
};

// Nobody reads stdout, or stderr, any more.
struct ReaderGone {};

// The head stops asking the nodes for output while this many bytes have had no OutputTaken.
inline constexpr std::int64_t kTerminalWindow = 256 << 10;

struct OutputTaken {
  std::int64_t bytes = 0;
};

// The answer to JobEnded, once all has been written.
struct Flushed {
  bool is_cut_short = false;  // A stream lacks its end, with nothing there to say so.
};

// Input answers InputWanted.
using TerminalMessage = std::variant<StopJob, KillJob, SuspendJob, UserSignal, ReaderGone, OutputTaken, Input, ToPrompt,
                                     InputLineWanted, Flushed>;

// From the head to the terminal.

enum class Verbosity { kQuiet, kNormal, kVerbose };

// One of dlrun's own lines, for a user who wants at least this verbosity.
struct Notice {
  Verbosity verbosity = Verbosity::kNormal;
  std::string text;
};

// Comes before each attempt's output, with what the labels of its lines are made from.
struct AttemptStarted {
  TorchrunOptions torchrun;
  Plan plan;
  int attempt = 0;
};

// The agents from `first` up to `end`, and so their prompts.
struct AgentsLost {
  int first = 0;
  int end = 0;
};

// No more output follows.
struct JobEnded {
  std::optional<Error> failure;
};

// About what follows the job: its report, or a requeue. Show it at once, as Slurm may be about to kill the terminal.
struct FinalNotice {
  std::variant<std::string, Error> content;
};

// The last message.
struct Exit {
  int status = 0;
};

using HeadMessage = std::variant<Output, Notice, AttemptStarted, InputWanted, FromPrompt, InputLine, AgentsLost,
                                 JobEnded, FinalNotice, Exit>;

}  // namespace dlrun
