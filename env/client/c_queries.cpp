// The functions of <dlrun/dlrun.h> that ask about the job.

#include "client/c_boundary.hpp"

using namespace dlrun;
using namespace dlrun::client;

namespace {

const Identity& identity(const dlrun_job* job) { return reinterpret_cast<const Job*>(job)->identity(); }

template <typename Value, typename Destination>
Outcome<> deliver(const Outcome<Value>& outcome, Destination* destination) {
  if (!outcome) return outcome.error();
  *destination = reinterpret_cast<Destination>(*outcome);
  return Done{};
}

dlrun_status find_place(const char* function, dlrun_job* job, Outcome<const char*> (Places::*find)(),
                        const char** path) {
  return guarded(function, {given("job", job), cleared("path", path)},
                 [&] { return deliver((unwrap(job).places().*find)(), path); });
}

}  // namespace

dlrun_status dlrun_current(dlrun_job** job) {
  return guarded(__func__, {cleared("job", job)}, [&] { return deliver(Job::current(), job); });
}

int dlrun_rank(const dlrun_job* job) { return job ? identity(job).rank : -1; }
int dlrun_world_size(const dlrun_job* job) { return job ? identity(job).world_size : -1; }
int dlrun_local_rank(const dlrun_job* job) { return job ? identity(job).local_rank : -1; }
int dlrun_local_world_size(const dlrun_job* job) { return job ? identity(job).local_world_size : -1; }
int dlrun_node_rank(const dlrun_job* job) { return job ? identity(job).node_rank : -1; }
int dlrun_writer_rank(const dlrun_job* job) { return job ? identity(job).writer_rank : -1; }
int dlrun_is_writer(const dlrun_job* job) { return job && identity(job).is_writer(); }
int dlrun_is_node_leader(const dlrun_job* job) { return job && identity(job).is_node_leader; }
int dlrun_attempt(const dlrun_job* job) { return job ? identity(job).attempt : -1; }
int dlrun_device(const dlrun_job* job) { return job ? identity(job).device : -1; }
const char* dlrun_job_id(const dlrun_job* job) { return job ? identity(job).job_id.c_str() : nullptr; }
const char* dlrun_host(const dlrun_job* job) { return job ? identity(job).host.c_str() : nullptr; }

const char* dlrun_output_dir(const dlrun_job* job) {
  return job && identity(job).output_dir ? identity(job).output_dir->c_str() : nullptr;
}

dlrun_status dlrun_rank_dir(dlrun_job* job, const char** path) {
  return find_place(__func__, job, &Places::rank_dir, path);
}

dlrun_status dlrun_scratch(dlrun_job* job, const char** path) {
  return find_place(__func__, job, &Places::scratch, path);
}

dlrun_status dlrun_resume_from(dlrun_job* job, const char** path) {
  return find_place(__func__, job, &Places::resume_from, path);
}

dlrun_status dlrun_heartbeat(dlrun_job* job) {
  return guarded(__func__, {given("job", job)}, [&] { return unwrap(job).heartbeat(); });
}

dlrun_status dlrun_stop_requested(dlrun_job* job, int* requested) {
  return guarded(__func__, {given("job", job), cleared("requested", requested)}, [&]() -> Outcome<> {
    const auto stopping = unwrap(job).stop_requested();
    if (!stopping) return stopping.error();
    *requested = *stopping;
    return Done{};
  });
}
