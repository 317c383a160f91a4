// The function of <dlrun/nccl_bootstrap.h>.

#include "client/c_boundary.hpp"
#include "nccl/bootstrap.hpp"

using namespace dlrun;
using namespace dlrun::client;

dlrun_status dlrun_nccl_bootstrap(dlrun_job* job, const dlrun_nccl_functions* functions, const char* name,
                                  int64_t timeout_ms, const void* config, size_t config_size, void** comm) {
  const auto body = [&]() -> CallResult<> {
    const auto library = nccl::Library::from_table(*functions);
    if (!library) return as_failure(DLRUN_ERROR_USAGE, library.error());
    nccl::Request request{name ? name : ""};
    if (timeout_ms != DLRUN_NCCL_DEFAULT_TIMEOUT) {
      const auto timeout = read_timeout(timeout_ms);
      if (!timeout) return timeout.error();
      request.timeout.emplace(*timeout);
    }
    if (config) request.config.assign(static_cast<const char*>(config), config_size);
    const auto made = nccl::bootstrap(unwrap(job), *library, std::move(request));
    if (!made) return made.error();
    *comm = *made;
    return Done{};
  };
  return guarded("dlrun_nccl_comm_init", {given("job", job), given("functions", functions), cleared("comm", comm)},
                 body);
}
