#include "variables/nesting.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

// Each holds words of the form NAME=VALUE.
constexpr const char* kDefaults = "DLRUN_DEFAULTS";
constexpr const char* kSlurmOriginal = "DLRUN_SLURM_ORIGINAL";
constexpr const char* kSlurmStep = "DLRUN_SLURM_STEP";

// A step's number repeats in every job, and a batch script inherits it. Only srun sets these.
constexpr const char* kStepMarks[] = {"SLURM_SRUN_COMM_HOST", "SLURM_SRUN_COMM_PORT"};

void append(std::string& record, std::string_view name, std::string_view value) {
  record += format("{}{}={}", record.empty() ? "" : " ", name, value);
}

Environment take_record(Environment& variables, const char* record) {
  const std::string text = lookup(variables, record).value_or("");
  variables.erase(record);
  Environment entries;
  for (const std::string_view word : split_words(text)) {
    if (const auto equals = word.find('='); equals != std::string_view::npos)
      entries[std::string(word.substr(0, equals))] = word.substr(equals + 1);
  }
  return entries;
}

template <typename Test>
void erase_names(Environment& variables, Test matches) {
  std::erase_if(variables, [&](const auto& variable) { return matches(variable.first); });
}

void erase_family(Environment& variables, std::string_view prefix) {
  erase_names(variables, [&](std::string_view name) { return name.starts_with(prefix) && is_outer_identity(name); });
}

// One that the worker has changed is its own choice.
void erase_defaults(Environment& variables) {
  for (const auto& [name, value] : take_record(variables, kDefaults)) {
    if (lookup(variables, name) == value) variables.erase(name);
  }
}

void erase_slurm_commands(Environment& variables) {
  const auto path = variables.find("PATH");
  if (path == variables.end()) return;
  std::vector<std::string> kept;
  for (const std::string_view folder : split(path->second, ':')) {
    if (!folder.ends_with(kSlurmCommandsFolder)) kept.emplace_back(folder);
  }
  path->second = join(kept, ":");
}

bool is_step_variable(std::string_view name) {
  return name.starts_with("SLURM_STEP") || name == "SLURM_LAUNCH_NODE_IPADDR" || name.starts_with("SLURM_SRUN_COMM_");
}

}  // namespace

void set_default(Environment& variables, const std::string& name, const std::string& value) {
  if (variables.emplace(name, value).second) append(variables[kDefaults], name, value);
}

void record_slurm(const JobSpec& job, Environment& variables) {
  std::string original;
  for (const auto& name : slurm_task_names()) {
    if (const auto value = lookup(job.forwarded, name)) append(original, name, *value);
  }
  std::string step;
  for (const char* name : {"SLURM_JOB_ID", kStepMarks[0], kStepMarks[1]}) {
    if (const auto value = lookup(variables, name)) append(step, name, *value);
  }
  variables[kSlurmOriginal] = original;
  variables[kSlurmStep] = step;
}

Environment original_environment(Environment worker) {
  erase_slurm_commands(worker);
  if (!worker.contains("DLRUN_JOB_ID")) return worker;
  erase_defaults(worker);
  Environment original = take_record(worker, kSlurmOriginal);
  const bool under_slurm = worker.contains(kSlurmStep);
  for (const auto& name : identity_names()) worker.erase(name);
  erase_names(worker, is_outer_identity);
  if (!under_slurm) return worker;
  for (const auto& name : slurm_task_names()) worker.erase(name);
  erase_names(worker, is_step_variable);
  worker.merge(original);
  return worker;
}

Environment without_outer_worker(Environment inherited) {
  erase_slurm_commands(inherited);
  const auto outer_job = lookup(inherited, "DLRUN_JOB_ID");
  if (!outer_job) return inherited;

  const Environment step = take_record(inherited, kSlurmStep);
  const auto has_changed = [&](const char* name) { return lookup(inherited, name) != lookup(step, name); };
  const bool under_srun = has_changed(kStepMarks[0]) || has_changed(kStepMarks[1]);
  const bool under_open_mpi =
      inherited.contains("PRTE_LAUNCHED") ||
      !lookup(inherited, "OMPI_MCA_orte_hnp_uri").value_or(std::string(kOwnMpirunName)).starts_with(kOwnMpirunName);
  const bool under_pmix =
      lookup(inherited, "PMIX_NAMESPACE").value_or(*outer_job).find(*outer_job) == std::string::npos;
  const bool under_pmi = inherited.contains("PMI_FD");  // dlrun's own server has a port instead.

  // A submitted job inherits the step of the worker that submitted it.
  if (!under_srun && has_changed("SLURM_JOB_ID")) erase_names(inherited, is_step_variable);
  inherited.erase(kSlurmOriginal);
  erase_defaults(inherited);
  for (const auto& name : identity_names()) {
    if (!name.starts_with("OMPI_")) inherited.erase(name);
  }
  if (!under_open_mpi) erase_family(inherited, "OMPI_");
  if (!under_pmix) erase_family(inherited, "PMIX_");
  if (!under_pmi) erase_family(inherited, "PMI_");
  // They were the outer job's options.
  erase_names(inherited, [](std::string_view name) { return name.starts_with("PET_"); });
  if (!under_srun && !under_open_mpi && !under_pmix && !under_pmi) inherited["DLRUN_JOB_ID"] = *outer_job;
  return inherited;
}

}  // namespace dlrun
