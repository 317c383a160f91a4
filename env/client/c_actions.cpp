// The functions of <dlrun/dlrun.h> that write files or wait for other ranks.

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
Outcome<> deliver(Outcome<Handle> handle, Opaque** destination) {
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

}  // namespace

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
  return guarded(__func__, {given("job", job), given("name", name), cleared("once", once)}, [&]() -> Outcome<> {
    if (scope != DLRUN_ONCE_PER_JOB && scope != DLRUN_ONCE_PER_NODE) {
      return Failure{DLRUN_ERROR_USAGE, format("a scope is DLRUN_ONCE_PER_JOB or DLRUN_ONCE_PER_NODE, not {}", scope)};
    }
    const auto timeout = read_timeout(timeout_ms);
    if (!timeout) return timeout.error();
    auto outcome = unwrap(job).once({name, scope == DLRUN_ONCE_PER_NODE, key ? key : "", *timeout});
    if (!outcome) return outcome.error();
    if (outcome->turn) return deliver(std::move(*outcome->turn), once);
    if (result) *result = new dlrun_buffer{std::move(outcome->result)};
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
                 [&]() -> Outcome<> {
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
