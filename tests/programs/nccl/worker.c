/* Makes communicators: worker [COUNT | threads | same-name | config | non-blocking | timeout | misuse].
 *
 * It prints each call's outcome and exits 0 either way. It leaves when every rank has, so that all are heard, and with
 * WORKER_STAYS=FILE not before that file exists. */

#include <dlrun/nccl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static dlrun_job* job;

static void tell(dlrun_status status, ncclComm_t comm) {
  int device = -1;
  cudaGetDevice(&device);
  if ((status == DLRUN_OK) != (comm != NULL) || (comm && ncclCommDestroy(comm) != ncclSuccess)) abort();
  if (status == DLRUN_OK) {
    printf("%d ok on device %d\n", dlrun_rank(job), device);
  } else {
    printf("%d %s: %s\n", dlrun_rank(job), dlrun_status_name(status), dlrun_error_message());
  }
  fflush(stdout);
}

static void make(const char* name, int64_t timeout_ms, const ncclConfig_t* config) {
  ncclComm_t comm = (ncclComm_t)&comm;
  const dlrun_status status = dlrun_nccl_comm_init_config(job, name, timeout_ms, config, &comm);
  tell(status, comm);
}

/* The config shows the double which name a call had. */
static void* make_named(void* name) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = *(const unsigned char*)name;
  make(name, DLRUN_NCCL_DEFAULT_TIMEOUT, &config);
  return NULL;
}

static void make_in_threads(char* first, char* second) {
  pthread_t threads[2];
  pthread_create(&threads[0], NULL, make_named, first);
  pthread_create(&threads[1], NULL, make_named, second);
  for (int index = 0; index < 2; ++index) pthread_join(threads[index], NULL);
}

static void misuse(void) {
  dlrun_nccl_functions functions = {0};
  void* comm = NULL;
  tell(dlrun_nccl_comm_init(job, NULL), NULL);
  make(NULL, -3, NULL);
  tell(dlrun_nccl_bootstrap(job, &functions, NULL, 0, NULL, 0, &comm), NULL);
  functions.size = sizeof functions;
  tell(dlrun_nccl_bootstrap(job, &functions, NULL, 0, NULL, 0, &comm), NULL);
  if (fork() == 0) {
    make(NULL, DLRUN_NO_TIMEOUT, NULL);
    _exit(0);
  }
  wait(NULL);
}

static void ignore(int signal_number) { (void)signal_number; }

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "1";
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  struct sigaction action = {.sa_handler = ignore};
  sigaction(SIGUSR1, &action, NULL);
  if (dlrun_current(&job) != DLRUN_OK) return 1;

  config.maxCTAs = 7;
  if (strcmp(mode, "non-blocking") == 0) config.blocking = 0;
  if (strcmp(mode, "config") == 0 || config.blocking == 0) make("a", DLRUN_NCCL_DEFAULT_TIMEOUT, &config);
  if (strcmp(mode, "timeout") == 0) make("slow", 200, NULL);
  if (strcmp(mode, "threads") == 0) make_in_threads(dlrun_rank(job) % 2 ? "a" : "b", dlrun_rank(job) % 2 ? "b" : "a");
  if (strcmp(mode, "same-name") == 0) make_in_threads("a", "a");
  if (strcmp(mode, "misuse") == 0) misuse();
  for (long left = strtol(mode, NULL, 10); left > 0; --left) {
    ncclComm_t comm = NULL;
    const dlrun_status status = dlrun_nccl_comm_init(job, &comm);
    tell(status, comm);
  }
  while (getenv("WORKER_STAYS") && access(getenv("WORKER_STAYS"), F_OK) != 0) poll(NULL, 0, 5);
  return dlrun_barrier(job, "done", DLRUN_NO_TIMEOUT);
}
