#include "controller/outcome.hpp"

#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kShownGroups = 3;
constexpr std::size_t kShownFrames = 12;

std::string in_words(int signal) {
  switch (signal) {
    case SIGSEGV:
      return " (segmentation fault)";
    case SIGBUS:
      return " (bus error)";
    case SIGILL:
      return " (illegal instruction)";
    case SIGFPE:
      return " (arithmetic error)";
    case SIGABRT:
      return " (aborted)";
    default:
      return "";
  }
}

std::string hint_for(const Exited& exited) {
  if (exited.out_of_memory) return "ask for more memory (--mem), or use fewer data loader processes";
  if (auto known = hint_for(exited.symptom); !known.empty()) return known;
  if (exited.signal == SIGKILL) return "dlrun did not send it; the usual sender is the out-of-memory killer";
  if (exited.signal == SIGBUS) return "the usual reason is a full /dev/shm, or a mapped file that was cut short";
  if (exited.signal == SIGILL) return "a library may be built for a newer processor than this node has";
  if (exited.signal == SIGSEGV && exited.symptom.lines.empty()) return "-x PYTHONFAULTHANDLER=1 makes Python say where";
  return "";
}

}  // namespace

Outcome failed_by(Cause cause) {
  Error error{cause.summary, cause.hint, cause.status};
  if (cause.stopped == 1) error.message += "; the other rank was stopped";
  if (cause.stopped > 1) error.message += format("; the other {} ranks were stopped", cause.stopped);
  for (const auto& line : cause.lines) error.message += "\n  " + line;
  if (cause.missing_file) error.message += "\n" + cause.missing_file->summary;
  if (!cause.stacks.empty()) error.message += "\n" + summarise_stacks(cause.stacks);
  for (const auto& line : list_stacks(cause.stacks, kShownGroups, kShownFrames)) error.message += "\n  " + line;
  if (!cause.alike.empty()) error.message += format("\n{} failed in the same way", describe_ranks(cause.alike));
  if (!cause.victims.empty()) error.message += format("\n{} failed in consequence", describe_ranks(cause.victims));
  return {std::move(error), std::move(cause)};
}

Cause blame_rank(Cause::Kind kind, int status, const Plan& plan, int rank, const std::string& what) {
  const NodePlan& node = plan.node_of(rank);
  const auto gpu = node.gpu_of(rank - node.first_rank);
  return {
      .kind = kind,
      .status = status,
      .summary = format("rank {} on {}{} {}", rank, node.host, gpu ? format(" (GPU {})", printable(*gpu)) : "", what),
      .rank = rank,
      .agent = node.agent,
      .host = node.host,
      .gpu = gpu};
}

Cause exit_of(const Exited& exited, const Plan& plan) {
  if (const auto& error = exited.spawn_error) {
    Cause cause = blame_rank(Cause::Kind::kSpawn, error->status, plan, exited.rank, "did not start: " + error->message);
    cause.hint = error->hint;
    return cause;
  }
  const bool killed = exited.signal != 0;
  const std::string what = killed ? format("was killed by {}{}", signal_name(exited.signal), in_words(exited.signal))
                                  : format("exited with status {}", exited.code);
  Cause cause = blame_rank(killed ? Cause::Kind::kSignal : Cause::Kind::kExit,
                           killed ? kExitSignalBase + exited.signal : exited.code, plan, exited.rank,
                           exited.out_of_memory ? "ran out of memory and " + what : what);
  cause.signal = exited.signal;
  cause.out_of_memory = exited.out_of_memory;
  cause.lines = exited.symptom.lines;
  cause.hint = hint_for(exited);
  return cause;
}

Cause abort_of(const Aborted& aborted, const Plan& plan) {
  const int status = aborted.code & 0xff;
  Cause cause =
      blame_rank(Cause::Kind::kExit, status == 0 ? 1 : status, plan, aborted.rank,
                 aborted.fault.empty() ? format("aborted the job with code {}", aborted.code) : aborted.fault);
  cause.hint = aborted.hint;
  cause.lines = read_symptom(aborted.message).lines;
  return cause;
}

Cause loss_of(int agent, const std::string& host, const std::string& reason) {
  return {.kind = Cause::Kind::kNodeLost,
          .summary = format("lost node {}: {}", host, reason),
          .hint = "check that the node is up and reachable; --node-timeout sets how long it may be silent",
          .agent = agent,
          .host = host};
}

Outcome stopped_by_signal(int signal, const std::string& host) {
  Error error{.status = kExitSignalBase + signal};
  // A reader that has seen enough, as in `| head`, is not worth a message.
  if (signal != SIGPIPE)
    error.message = format("the job was stopped by {}{}", signal_name(signal), host.empty() ? "" : " on " + host);
  return {.failure = std::move(error), .was_stopped = true};
}

}  // namespace dlrun
