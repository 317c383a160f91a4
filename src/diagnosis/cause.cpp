#include "diagnosis/cause.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/hints.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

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

}  // namespace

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

// The script may have caught BdbQuit, and failed of something else later. From Python 3.14 on, pdb exits instead.
std::optional<Cause> end_by_debugger(const Exited& exited, bool was_stopped, const Plan& plan) {
  const bool has_quit = exited.debugging == Debugging::kQuit;
  if (!has_quit && exited.debugging != Debugging::kUnattended) return std::nullopt;
  const bool has_raised_quit = join(exited.symptom.lines, "").find("BdbQuit") != std::string::npos;
  const bool has_no_other_reason = was_stopped ? exited.symptom.kind != Symptom::Kind::kException
                                               : exited.code == 1 && exited.symptom.kind == Symptom::Kind::kNone;
  if (!has_raised_quit && !has_no_other_reason) return std::nullopt;

  Cause cause =
      blame_rank(Cause::Kind::kExit, was_stopped ? 1 : std::max(exited.code, 1), plan, exited.rank,
                 has_quit ? "was ended from its debugger" : "reached a breakpoint, with nobody at the prompt");
  if (exited.symptom.kind == Symptom::Kind::kException) cause.lines = exited.symptom.lines;
  if (!has_quit) cause.hint = "remove the breakpoint, or start dlrun in a terminal to get its prompt";
  cause.is_final = true;
  return cause;
}

Cause exit_of(const Exited& exited, const Plan& plan) {
  if (const auto& error = exited.spawn_error) {
    Cause cause = blame_rank(Cause::Kind::kSpawn, error->status, plan, exited.rank, "did not start: " + error->message);
    cause.hint = error->hint;
    return cause;
  }
  if (auto cause = end_by_debugger(exited, false, plan)) return *cause;
  const bool killed = exited.signal != 0;
  const std::string what = killed ? format("was killed by {}{}", signal_name(exited.signal), in_words(exited.signal))
                           : exited.is_cut_short ? "was killed or crashed under --wrap"
                                                 : format("exited with status {}", exited.code);
  Cause cause = blame_rank(killed ? Cause::Kind::kSignal : Cause::Kind::kExit,
                           killed ? kExitSignalBase + exited.signal : exited.code, plan, exited.rank,
                           exited.out_of_memory ? "ran out of memory and " + what : what);
  cause.signal = exited.signal;
  cause.out_of_memory = exited.out_of_memory;
  cause.lacks_shared_memory = lacks_shared_memory(exited.symptom);
  // SIGKILL gives no time for last words.
  if (exited.signal != SIGKILL || exited.symptom.is_raised) cause.lines = exited.symptom.lines;
  cause.hint = hint_for(exited, plan);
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

Cause loss_of_several(Cause first, const std::string& hosts, bool are_all) {
  first.summary = are_all ? "lost all nodes at once: they fell silent together"
                          : format("lost nodes {} at once: they fell silent together", hosts);
  first.hint = are_all ? "check the network of the host on which dlrun was started"
                       : "check the network between them and the host on which dlrun was started";
  return first;
}

}  // namespace dlrun
