// The functions of <dlrun/dlrun.h>.

#include "base/format.hpp"
#include "client/c_boundary.hpp"

using namespace dlrun;
using namespace dlrun::client;

struct dlrun_publication : Handle {};
struct dlrun_once : Handle {};
struct dlrun_checkpoint : Handle {};

struct dlrun_buffer {
  std::string bytes;
};

namespace {

std::string_view as_bytes(const void* data, std::size_t size) { return {static_cast<const char*>(data), size}; }

template <typename Opaque>
CallResult<> deliver(CallResult<Handle> handle, Opaque** destination) {
  if (!handle) return handle.error();
  *destination = new Opaque{std::move(*handle)};
  return Done{};
}

// If it is still open, this aborts it.
template <typename Opaque>
void dispose(Opaque* handle, const char* reason = nullptr, int exit_status = 1) {
  const DeferCancellation deferred;
  if (handle) handle->abort(reason ? reason : "", exit_status);
  delete handle;
}

const Identity& identity(const dlrun_job* job) { return reinterpret_cast<const Job*>(job)->identity(); }

template <typename Value, typename Destination>
CallResult<> store(const CallResult<Value>& reply, Destination* destination) {
  if (!reply) return reply.error();
  *destination = reinterpret_cast<Destination>(*reply);
  return Done{};
}

dlrun_status find_directory(const char* function, dlrun_job* job, CallResult<const char*> (Directories::*find)(),
                            const char** path) {
  return guarded(function, {given("job", job), cleared("path", path)},
                 [&] { return store((unwrap(job).directories().*find)(), path); });
}

}  // namespace

dlrun_status dlrun_current(dlrun_job** job) {
  return guarded(__func__, {cleared("job", job)}, [&] { return store(Job::current(), job); });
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
  return find_directory(__func__, job, &Directories::rank_dir, path);
}

dlrun_status dlrun_scratch(dlrun_job* job, const char** path) {
  return find_directory(__func__, job, &Directories::scratch, path);
}

dlrun_status dlrun_resume_from(dlrun_job* job, const char** path) {
  return find_directory(__func__, job, &Directories::resume_from, path);
}

dlrun_status dlrun_heartbeat(dlrun_job* job) {
  return guarded(__func__, {given("job", job)}, [&] { return unwrap(job).heartbeat(); });
}

dlrun_status dlrun_stop_requested(dlrun_job* job, int* requested) {
  return guarded(__func__, {given("job", job), cleared("requested", requested)}, [&]() -> CallResult<> {
    const auto stopping = unwrap(job).stop_requested();
    if (!stopping) return stopping.error();
    *requested = *stopping;
    return Done{};
  });
}

dlrun_status dlrun_write_text(dlrun_job* job, const char* name, const char* text) {
  return guarded(__func__, {given("job", job), given("name", name), given("text", text)},
                 [&] { return unwrap(job).write(name, text); });
}

dlrun_status dlrun_write_bytes(dlrun_job* job, const char* name, const void* data, size_t size) {
  return guarded(__func__, {given("job", job), given("name", name), {"data", data || size == 0}},
                 [&] { return unwrap(job).write(name, as_bytes(data, size)); });
}

dlrun_status dlrun_publish_begin(dlrun_job* job, const char* name, dlrun_publication** publication) {
  return guarded(__func__, {given("job", job), given("name", name), cleared("publication", publication)},
                 [&] { return deliver(unwrap(job).publish(name), publication); });
}

const char* dlrun_publish_path(const dlrun_publication* publication) {
  return publication ? publication->path().c_str() : nullptr;
}

dlrun_status dlrun_publish_commit(dlrun_publication* publication) {
  const auto status = guarded(__func__, {given("publication", publication)}, [&] { return publication->commit(); });
  dispose(publication);
  return status;
}

void dlrun_publish_abort(dlrun_publication* publication) { dispose(publication); }

dlrun_status dlrun_remove(dlrun_job* job, const char* name) {
  return guarded(__func__, {given("job", job), given("name", name)}, [&] { return unwrap(job).remove(name); });
}

const void* dlrun_buffer_data(const dlrun_buffer* buffer) { return buffer ? buffer->bytes.c_str() : nullptr; }
size_t dlrun_buffer_size(const dlrun_buffer* buffer) { return buffer ? buffer->bytes.size() : 0; }
void dlrun_buffer_free(dlrun_buffer* buffer) { delete buffer; }

dlrun_status dlrun_once_begin(dlrun_job* job, const char* name, int scope, const char* key, int64_t timeout_ms,
                              dlrun_once** once, dlrun_buffer** result) {
  if (result) *result = nullptr;
  return guarded(__func__, {given("job", job), given("name", name), cleared("once", once)}, [&]() -> CallResult<> {
    if (scope != DLRUN_ONCE_PER_JOB && scope != DLRUN_ONCE_PER_NODE) {
      return Failure{DLRUN_ERROR_USAGE, format("a scope is DLRUN_ONCE_PER_JOB or DLRUN_ONCE_PER_NODE, not {}", scope)};
    }
    const auto timeout = read_timeout(timeout_ms);
    if (!timeout) return timeout.error();
    auto reply = unwrap(job).once({name, scope == DLRUN_ONCE_PER_NODE, key ? key : "", *timeout});
    if (!reply) return reply.error();
    if (reply->handle) return deliver(std::move(*reply->handle), once);
    if (result) *result = new dlrun_buffer{std::move(reply->result)};
    return Done{};
  });
}

dlrun_status dlrun_once_commit(dlrun_once* once, const void* data, size_t size) {
  const auto status = guarded(__func__, {given("once", once), {"data", data || size == 0}},
                              [&] { return once->commit(as_bytes(data, size)); });
  dispose(once);
  return status;
}

void dlrun_once_abort(dlrun_once* once, const char* reason, int exit_status) { dispose(once, reason, exit_status); }

dlrun_status dlrun_barrier(dlrun_job* job, const char* name, int64_t timeout_ms) {
  return guarded(__func__, {given("job", job), given("name", name)}, [&] {
    const auto timeout = read_timeout(timeout_ms);
    return timeout ? unwrap(job).barrier(name, *timeout) : timeout.error();
  });
}

dlrun_status dlrun_broadcast(dlrun_job* job, const char* name, int root, const void* data, size_t size,
                             int64_t timeout_ms, dlrun_buffer** result) {
  if (root != dlrun_rank(job)) size = 0;
  return guarded(__func__,
                 {given("job", job), given("name", name), {"data", data || size == 0}, cleared("result", result)},
                 [&]() -> CallResult<> {
                   const auto timeout = read_timeout(timeout_ms);
                   if (!timeout) return timeout.error();
                   auto bytes = unwrap(job).broadcast(name, root, as_bytes(data, size), *timeout);
                   if (!bytes) return bytes.error();
                   *result = new dlrun_buffer{std::move(*bytes)};
                   return Done{};
                 });
}

dlrun_status dlrun_checkpoint_begin(dlrun_job* job, int64_t step, int64_t timeout_ms, dlrun_checkpoint** checkpoint) {
  return guarded(__func__, {given("job", job), cleared("checkpoint", checkpoint)}, [&] {
    const auto timeout = read_timeout(timeout_ms);
    if (!timeout) unwrap(job).forfeit_checkpoint(step, {}, timeout.error().message);
    return timeout ? deliver(unwrap(job).checkpoint(step, *timeout), checkpoint) : timeout.error();
  });
}

const char* dlrun_checkpoint_dir(const dlrun_checkpoint* checkpoint) {
  return checkpoint ? checkpoint->path().c_str() : nullptr;
}

dlrun_status dlrun_checkpoint_set_metric(dlrun_checkpoint* checkpoint, const char* name, double value) {
  return guarded(__func__, {given("checkpoint", checkpoint), given("name", name)},
                 [&] { return checkpoint->set_metric(name, value); });
}

dlrun_status dlrun_checkpoint_commit(dlrun_checkpoint* checkpoint, int64_t timeout_ms) {
  const auto status = guarded(__func__, {given("checkpoint", checkpoint)}, [&] {
    const auto timeout = read_timeout(timeout_ms);
    return timeout ? checkpoint->commit({}, *timeout) : timeout.error();
  });
  dispose(checkpoint);
  return status;
}

void dlrun_checkpoint_abort(dlrun_checkpoint* checkpoint, const char* reason) { dispose(checkpoint, reason); }
