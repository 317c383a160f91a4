/* What the doubles share. Variables steer them: DOUBLE_FAIL=cudaSetDevice makes that function fail. */
#ifndef DLRUN_TESTS_DOUBLES_H
#define DLRUN_TESTS_DOUBLES_H

#include <nccl.h>
#include <stdlib.h>
#include <string.h>

__attribute__((unused)) static inline int is_set_to(const char* variable, const char* value) {
  const char* found = getenv(variable);
  return found && strcmp(found, value) == 0;
}

__attribute__((unused)) static inline int number_in(const char* variable, int otherwise) {
  const char* found = getenv(variable);
  return found ? (int)strtol(found, NULL, 10) : otherwise;
}

/* Prints one line of JSON that says what NCCL was given. */
ncclResult_t double_init(const char* function, ncclComm_t* comm, int ranks, int rank, int id_count,
                         const ncclUniqueId* ids, const ncclConfig_t* config);

#endif
