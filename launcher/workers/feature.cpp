#include "workers/feature.hpp"

#include <algorithm>
#include <csignal>

#include "diagnosis/symptoms.hpp"
#include "variables/placeholders.hpp"

namespace dlrun {
namespace {

// The two streams and the client's socket are read in no particular order.
constexpr Milliseconds kClearlyLater = 100;

}  // namespace

Symptom NodeContext::last_words(int rank, bool has_exited) const {
  // A wrapper script may have gone on after its Python failed.
  if (const auto raised = exceptions.find(rank); raised != exceptions.end()) {
    const pid_t pid = raised->second.pid;
    if (workers.rank_of_session(pid) == rank || kill(pid, 0) == 0) return raised->second.symptom;
  }
  const auto errors = output.tail(rank, Stream::kErr);
  const auto prints = output.tail(rank, Stream::kOut);
  const auto unless_survived = [&](Symptom symptom, Milliseconds time) {
    const bool went_on = std::max(prints.time, last_call(rank)) > time + kClearlyLater;
    return !symptom.is_consequence() && went_on && !has_exited ? Symptom() : symptom;
  };
  // Unbuffered Python writes an exception's name before its text, which alone tells a victim from a culprit.
  const auto read = [&](std::string_view text) {
    return read_symptom(has_exited ? text : text.substr(0, text.find_last_of("\r\n") + 1));
  };
  Symptom symptom = unless_survived(read(errors.text), errors.time);
  if (symptom.kind != Symptom::Kind::kNone || !errors.text.empty()) return symptom;
  // Wrapper scripts often have 2>&1.
  symptom = unless_survived(read(prints.text), prints.time);
  return symptom.kind == Symptom::Kind::kNone ? Symptom() : symptom;
}

RankStart NodeContext::describe_rank(const NodePlan& plan, int local_rank) const {
  const RankContext context{
      job, world, plan, hardware, local_rank, client_address, agent.scratch.folder_of(plan.first_rank + local_rank)};
  const RankBinding binding = context.binding();
  RankStart rank{command, binding.cpus, binding.numa_node};
  rank.command.ignores_user_signals = false;
  for (auto& argument : expand_arguments(context)) rank.command.arguments.push_back(std::move(argument));
  rank.command.environment = worker_environment(context, std::move(rank.command.environment));
  if (!binding.cpus.empty()) rank.command.affinity = {binding.cpus, binding.numa_node};
  return rank;
}

RankStart NodeContext::equip_rank(int local_rank) const {
  RankStart rank = describe_rank(node, local_rank);
  for (const auto& feature : features) feature->equip(local_rank, rank.command);
  return rank;
}

Child NodeContext::spawn_plainly(int local_rank, Command equipped, Streams streams) const {
  const RankContext rank{job, world, node, hardware, local_rank};
  if (!is_wrapped(job.program, rank.rank())) return spawn(equipped, streams);
  Command program = inside_modules(wrapping, rank, equipped);
  // pdb would take SIGINT for a request to stop at the next line.
  const bool runs_in_profiler =
      program.arguments != equipped.arguments && std::ranges::count(program.arguments, "pdb") == 0;
  if (wrapping.python) ask_for_program_status(agent.scratch.folder_of(rank.rank()), program.environment);
  program.arguments.front() = program.path;
  workers.note_wrapped(rank.rank(), {program.arguments, wrapping.binary, runs_in_profiler});
  return spawn(inside_commands(wrapping, rank, std::move(program)), streams);
}

}  // namespace dlrun
