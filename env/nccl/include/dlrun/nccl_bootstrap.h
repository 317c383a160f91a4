/* The binary interface under <dlrun/nccl.h>, which is the header for programs to use. This one needs neither CUDA's
 * headers nor NCCL's, so a binding for another language can fill the table itself. */
#ifndef DLRUN_NCCL_BOOTSTRAP_H
#define DLRUN_NCCL_BOOTSTRAP_H

#include <dlrun/dlrun.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As a timeout: what DLRUN_NCCL_TIMEOUT says, else 10 minutes. */
#define DLRUN_NCCL_DEFAULT_TIMEOUT INT64_C(-2)

enum { DLRUN_NCCL_ID_BYTES = 128, DLRUN_NCCL_UUID_BYTES = 16 };

/* The worker's own CUDA runtime and NCCL. An int result is a cudaError_t or an ncclResult_t. The functions may be
 * called from another thread, and after a timeout even later than the call. Members are only ever added at the end. */
typedef struct dlrun_nccl_functions {
  size_t size; /* sizeof(dlrun_nccl_functions), as the worker was compiled. */
  int (*cuda_get_device)(int* device);
  int (*cuda_set_device)(int device);
  int (*cuda_get_uuid)(int device, void* uuid);
  const char* (*cuda_error_string)(int error);
  int (*get_version)(int* version);
  int (*get_unique_id)(void* id);
  int (*init_rank)(void** comm, int ranks, const void* id, int rank, void* config);
  int (*init_rank_scalable)(void** comm, int ranks, int rank, int id_count, void* ids, void* config); /* Or NULL. */
  int (*get_async_error)(void* comm, int* state);
  int (*abort_comm)(void* comm);
  const char* (*error_string)(int result);
  const char* (*last_error)(void);
} dlrun_nccl_functions;

/* `name` and `config` may be NULL. The table and the config are copied. */
DLRUN_API dlrun_status dlrun_nccl_bootstrap(dlrun_job* job, const dlrun_nccl_functions* functions, const char* name,
                                            int64_t timeout_ms, const void* config, size_t config_size, void** comm);

#ifdef __cplusplus
}
#endif

#endif /* DLRUN_NCCL_BOOTSTRAP_H */
