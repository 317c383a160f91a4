#include "diagnosis/cause.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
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

std::string hint_for(const Exited& exited, const Plan& plan) {
  if (exited.out_of_memory) return "ask for more memory (--mem), or use fewer data loader processes";
  if (auto known = hint_for(exited.symptom, plan); !known.empty()) return known;
  if (exited.signal == SIGKILL) return "dlrun did not send it; the usual sender is the out-of-memory killer";
  if (exited.signal == SIGBUS) return "the usual reason is a full /dev/shm, or a mapped file that was cut short";
  if (exited.signal == SIGILL) return "a library may be built for a newer processor than this node has";
  if (exited.signal == SIGSEGV && exited.symptom.lines.empty()) return "-x PYTHONFAULTHANDLER=1 makes Python say where";
  return "";
}

}  // namespace

std::string hint_for(const Symptom& symptom, const Plan& plan) {
  const std::string text = join(symptom.lines, "\n");
  const auto has = [&](std::string_view sign) { return text.find(sign) != std::string::npos; };
  if (!has("in Lightning, but the") && !has("MisconfigurationException: You requested gpu")) return hint_for(symptom);
  const int workers = plan.nodes.front().workers;
  if (std::ranges::any_of(plan.nodes, [&](const NodePlan& node) { return node.workers != workers; }))
    return "Lightning needs the same number of ranks on every node; choose one with --nproc-per-node";
  return format("for this job, Lightning's Trainer or Fabric needs num_nodes={} and devices={}", plan.nodes.size(),
                workers);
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

}  // namespace dlrun
