/* ncclCommInitRank and its kin. With DOUBLE_STALL=FILE they do not end until that file exists. */

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "doubles.h"

struct ncclComm {
  int polls_left;
};

static int is_stalled(void) { return getenv("DOUBLE_STALL") && access(getenv("DOUBLE_STALL"), F_OK) != 0; }

ncclResult_t double_init(const char* function, ncclComm_t* comm, int ranks, int rank, int id_count,
                         const ncclUniqueId* ids, const ncclConfig_t* config) {
  const int blocking = !config || config->blocking != 0;
  int device = -1;
  cudaGetDevice(&device);
  flockfile(stdout);
  printf("{\"function\": \"%s\", \"ranks\": %d, \"rank\": %d, \"device\": %d, \"max_ctas\": %d, \"ids\": [", function,
         ranks, rank, device, config && config->maxCTAs > 0 ? config->maxCTAs : 0);
  for (int index = 0; index < id_count; ++index) {
    printf("%s\"", index ? ", " : "");
    for (int at = 0; at < NCCL_UNIQUE_ID_BYTES; ++at) printf("%02x", (unsigned char)ids[index].internal[at]);
    printf("\"");
  }
  printf("]}\n");
  fflush(stdout);
  funlockfile(stdout);

  if (blocking && is_set_to("DOUBLE_FAIL", "init")) return ncclSystemError;
  while (blocking && is_stalled()) poll(NULL, 0, 5);
  *comm = malloc(sizeof **comm);
  (*comm)->polls_left = blocking ? 0 : 5;
  return blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  return double_init(__func__, comm, ranks, rank, 1, &id, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return double_init(__func__, comm, ranks, rank, 1, &id, config);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = is_stalled() || comm->polls_left-- > 0 ? ncclInProgress : ncclSuccess;
  if (is_set_to("DOUBLE_FAIL", "init")) *state = ncclSystemError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  free(comm);
  puts("aborted");
  fflush(stdout);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const int was_ready = comm->polls_left <= 0;
  free(comm);
  return was_ready ? ncclSuccess : ncclInvalidUsage;
}
