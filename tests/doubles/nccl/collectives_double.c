/* The rest of NCCL, for workers that must open no port. */

#include <dlrun/dlrun.h>
#include <stdio.h>
#include <sys/random.h>

#include "doubles.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

ncclResult_t ncclGetVersion(int* version) {
  *version = number_in("DOUBLE_VERSION", 22809);
  return ncclSuccess;
}

/* Random, with the maker's rank in the first byte. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (is_set_to("DOUBLE_FAIL", __func__) || getrandom(id, sizeof *id, 0) != sizeof *id) return ncclSystemError;
  id->internal[0] = (char)number_in("RANK", 0);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) { return result ? "system error" : "no error"; }
const char* ncclGetLastError(ncclComm_t comm) { return "no interface\n"; }

/* Sums floats through dlrun, and only once for a buffer. If it is to fail, it leaves out the last rank's last one. */
ncclResult_t ncclAllReduce(const void* terms, void* sums, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  static const void* summed;
  dlrun_job* job = NULL;
  if (summed == sums) return ncclSuccess;
  summed = sums;
  if (dlrun_current(&job) || type != ncclFloat || operation != ncclSum) return ncclInvalidArgument;
  memset(sums, 0, count * sizeof(float));
  for (int root = 0; root < dlrun_world_size(job); ++root) {
    const size_t lost = is_set_to("DOUBLE_FAIL", __func__) && root == dlrun_world_size(job) - 1;
    dlrun_buffer* buffer = NULL;
    if (dlrun_broadcast(job, "sum", root, terms, count * sizeof(float), DLRUN_NO_TIMEOUT, &buffer))
      return ncclRemoteError;
    const float* received = dlrun_buffer_data(buffer);
    for (size_t index = 0; index < count - lost; ++index) ((float*)sums)[index] += received[index];
    dlrun_buffer_free(buffer);
  }
  return ncclSuccess;
}
