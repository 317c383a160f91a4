/* An NCCL communicator over all ranks of the job, with no MPI and no files. dlrun(3) is the reference.
 *
 * libdlrun neither links nor loads CUDA or NCCL. This header hands it the ones that the worker links, shared or static,
 * and holds no other logic, so that a fix in libdlrun reaches programs that are already built. */
#ifndef DLRUN_NCCL_H
#define DLRUN_NCCL_H

#include <cuda_runtime_api.h>
#include <dlrun/nccl_bootstrap.h>
#include <nccl.h>
#include <string.h>

#if NCCL_VERSION_CODE < 21400
#error "<dlrun/nccl.h> needs NCCL 2.14 or later"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* New in NCCL 2.23. Whether it is there depends on the library at run time, not on the header. */
static ncclResult_t dlrun_detail_weak_scalable(ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*)
    __attribute__((weakref("ncclCommInitRankScalable")));

static inline int dlrun_detail_get_device(int* device) { return cudaGetDevice(device); }
static inline int dlrun_detail_set_device(int device) { return cudaSetDevice(device); }
static inline const char* dlrun_detail_cuda_error(int error) { return cudaGetErrorString((cudaError_t)error); }
static inline int dlrun_detail_get_version(int* version) { return ncclGetVersion(version); }
static inline int dlrun_detail_get_unique_id(void* id) { return ncclGetUniqueId((ncclUniqueId*)id); }
static inline int dlrun_detail_abort(void* comm) { return ncclCommAbort((ncclComm_t)comm); }
static inline const char* dlrun_detail_error(int result) { return ncclGetErrorString((ncclResult_t)result); }
static inline const char* dlrun_detail_last_error(void) { return ncclGetLastError(NULL); }

static inline int dlrun_detail_get_uuid(int device, void* uuid) {
  struct cudaDeviceProp properties;
  const cudaError_t error = cudaGetDeviceProperties(&properties, device);
  if (error == cudaSuccess) memcpy(uuid, &properties.uuid, DLRUN_NCCL_UUID_BYTES);
  return error;
}

static inline int dlrun_detail_init(void** comm, int ranks, const void* id, int rank, void* config) {
  if (!config) return ncclCommInitRank((ncclComm_t*)comm, ranks, *(const ncclUniqueId*)id, rank);
  return ncclCommInitRankConfig((ncclComm_t*)comm, ranks, *(const ncclUniqueId*)id, rank, (ncclConfig_t*)config);
}

static inline int dlrun_detail_init_scalable(void** comm, int ranks, int rank, int id_count, void* ids, void* config) {
  ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  return dlrun_detail_weak_scalable((ncclComm_t*)comm, ranks, rank, id_count, (ncclUniqueId*)ids,
                                    config ? (ncclConfig_t*)config : &defaults);
}

static inline int dlrun_detail_get_async_error(void* comm, int* state) {
  ncclResult_t found = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError((ncclComm_t)comm, &found);
  *state = found;
  return result;
}

/* As dlrun_nccl_comm_init. Calls that overlap need different names. `timeout_ms` may be DLRUN_NO_TIMEOUT or
 * DLRUN_NCCL_DEFAULT_TIMEOUT, and `name` and `config` may be NULL. */
static inline dlrun_status dlrun_nccl_comm_init_config(dlrun_job* job, const char* name, int64_t timeout_ms,
                                                       const ncclConfig_t* config, ncclComm_t* comm) {
  const dlrun_nccl_functions functions = {
      sizeof(dlrun_nccl_functions),
      dlrun_detail_get_device,
      dlrun_detail_set_device,
      dlrun_detail_get_uuid,
      dlrun_detail_cuda_error,
      dlrun_detail_get_version,
      dlrun_detail_get_unique_id,
      dlrun_detail_init,
      dlrun_detail_weak_scalable ? dlrun_detail_init_scalable : NULL,
      dlrun_detail_get_async_error,
      dlrun_detail_abort,
      dlrun_detail_error,
      dlrun_detail_last_error,
  };
  void* made = NULL;
  const dlrun_status status =
      dlrun_nccl_bootstrap(job, &functions, name, timeout_ms, config, sizeof *config, comm ? &made : NULL);
  if (comm) *comm = (ncclComm_t)made;
  return status;
}

/* Every rank calls it. It selects the rank's GPU for the calling thread and gives a ready communicator, which the
 * caller destroys with ncclCommDestroy. */
static inline dlrun_status dlrun_nccl_comm_init(dlrun_job* job, ncclComm_t* comm) { /* NOLINT(*-unused-function) */
  return dlrun_nccl_comm_init_config(job, NULL, DLRUN_NCCL_DEFAULT_TIMEOUT, NULL, comm);
}

#ifdef __cplusplus
}
#endif

#endif /* DLRUN_NCCL_H */
