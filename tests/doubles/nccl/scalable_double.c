/* By itself, so that a worker can be linked without it, as with NCCL before 2.23. */

#include "doubles.h"

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int ranks, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  return double_init(__func__, comm, ranks, rank, id_count, ids, config);
}
