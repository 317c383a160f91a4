// dlrun-slurm-info JOB asks Slurm's controller about a running job. It is a program of its own because libslurm is tied
// to one Slurm release, exits on a bad configuration, and blocks while the controller is down.
//
// It prints a line for each node of each component, with tabs between these fields:
//   name, component, end time in seconds since the epoch (0: no limit), GRES granted, GRES requested per node.
// The last two are in Slurm's own words, and may be empty.

#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/result.hpp"
#include "base/text.hpp"

namespace {

// Null on failure, with the reason in errno.
job_info_msg_t* load_job(std::uint32_t id) {
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
  slurm_step_id_t job = SLURM_STEP_ID_INITIALIZER;
  job.job_id = id;
#else
  const std::uint32_t job = id;
#endif
  job_info_msg_t* answer = nullptr;
  return slurm_load_job(&answer, job, SHOW_ALL | SHOW_DETAIL) == SLURM_SUCCESS ? answer : nullptr;
}

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

void print_nodes(const slurm_job_info_t& job) {
  const unsigned component = job.het_job_id != 0 ? job.het_job_offset : 0;
  const long long end_time = job.time_limit == INFINITE ? 0 : job.end_time;
  const auto nodes = slurm_hostlist_create(or_empty(job.nodes));
  std::uint32_t index = 0;
  while (char* name = slurm_hostlist_shift(nodes)) {
    const char* granted = index < job.gres_detail_cnt ? job.gres_detail_str[index] : nullptr;
    std::printf("%s\t%u\t%lld\t%s\t%s\n", name, component, end_time, or_empty(granted), or_empty(job.tres_per_node));
    std::free(name);
    ++index;
  }
  slurm_hostlist_destroy(nodes);
}

}  // namespace

int main(int count, char** arguments) {
  const auto number = count == 2 ? dlrun::parse_natural(arguments[1]) : std::nullopt;
  if (!number || *number == 0 || *number >= NO_VAL) {
    std::fputs("usage: dlrun-slurm-info JOB\nPrints the nodes and GPUs of a running Slurm job, for dlrun.\n", stderr);
    return dlrun::kExitOwnFailure;
  }
  auto id = static_cast<std::uint32_t>(*number);

  slurm_init(nullptr);
  job_info_msg_t* jobs = load_job(id);
  // Only the leader's number brings all the components of a heterogeneous job.
  if (jobs != nullptr && jobs->record_count == 1 && jobs->job_array[0].het_job_id != 0) {
    id = jobs->job_array[0].het_job_id;
    slurm_free_job_info_msg(jobs);
    jobs = load_job(id);
  }
  if (jobs == nullptr) {
    std::fprintf(stderr, "dlrun-slurm-info: job %u: %s\n", id, slurm_strerror(errno));
    return EXIT_FAILURE;
  }
  for (std::uint32_t index = 0; index < jobs->record_count; ++index) {
    // One task of an array has the array's own number, which brings its siblings too.
    const slurm_job_info_t& job = jobs->job_array[index];
    if (job.job_id == id || job.het_job_id == id) print_nodes(job);
  }
  slurm_free_job_info_msg(jobs);
  return std::fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
