/* The library among threads, signals and forks. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "c_worker.h"

enum { kThreads = 12 };

static int succeeded(pid_t child) {
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void* work_in_thread(void* argument) {
  const char* name = argument;
  dlrun_once* once;
  dlrun_buffer* result;
  CHECK(dlrun_error_message()[0] == '\0');
  OK(dlrun_once_begin(job, "shared", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, &result));
  if (once) puts("ran");
  if (once) OK(dlrun_once_commit(once, "x", 1));
  if (result) CHECK(holds_bytes(result, "x", 1));
  CHECK(dlrun_remove(job, name) == DLRUN_ERROR_USAGE);
  for (int round = 0; round < 20; ++round) {
    OK(dlrun_broadcast(job, name, 0, name, strlen(name), FOREVER, &result));
    CHECK(holds_bytes(result, name, strlen(name)));
  }
  CHECK(strstr(dlrun_error_message(), name) != NULL);
  return NULL;
}

/* It forks meanwhile, since a child must never find the library locked. */
static void threads(void) {
  pthread_t workers[kThreads];
  char names[kThreads][16];
  for (int index = 0; index < kThreads; ++index) {
    snprintf(names[index], sizeof names[index], "../thread-%c", 'a' + index);
    CHECK(pthread_create(&workers[index], NULL, work_in_thread, names[index]) == 0);
  }
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(dlrun_current(&job) || dlrun_heartbeat(job));
    CHECK(succeeded(child));
  }
  for (int index = 0; index < kThreads; ++index) pthread_join(workers[index], NULL);
}

static void forks(void) {
  dlrun_checkpoint *checkpoint, *other;
  dlrun_publication* publication;
  dlrun_buffer* result;
  const char* scratch;
  char name[32];
  snprintf(name, sizeof name, "parent%d", rank);
  OK(dlrun_scratch(job, &scratch));
  OK(dlrun_publish_begin(job, name, &publication));
  put(dlrun_publish_path(publication), "parent");
  OK(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint));
  put_shard(checkpoint);
  OK(dlrun_heartbeat(job)); /* Leaves an idle connection to inherit. */

  const pid_t child = fork();
  if (child == 0) {
    FAILS(dlrun_barrier(job, "x", FOREVER), USAGE, "forked child");
    FAILS(dlrun_broadcast(job, "x", 0, "", 0, FOREVER, &result), USAGE, "forked child");
    FAILS(dlrun_checkpoint_begin(job, 2, FOREVER, &other), USAGE, "forked child");
    dlrun_publish_abort(publication);
    snprintf(name, sizeof name, "child%d", rank);
    OK(dlrun_publish_begin(job, name, &publication));
    FAILS(dlrun_checkpoint_commit(checkpoint, FOREVER), USAGE, "forked child");
    put(dlrun_publish_path(publication), "child");
    OK(dlrun_publish_commit(publication));
    exit(0);
  }
  CHECK(succeeded(child) && access(scratch, W_OK) == 0);
  OK(dlrun_publish_commit(publication));
  OK(dlrun_checkpoint_commit(checkpoint, FOREVER));
}

static void* save_in_thread(void* argument) {
  for (int round = 0; round < 5; ++round) {
    dlrun_checkpoint* checkpoint;
    OK(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint));
    put_shard(checkpoint);
    OK(dlrun_write_text(job, "same", "text"));
    OK(dlrun_checkpoint_commit(checkpoint, FOREVER));
  }
  return argument;
}

/* Without dlrun. A child that is forked meanwhile has the onces that are finished, and runs the others anew. */
static void saving_threads(void) {
  pthread_t workers[4];
  dlrun_once *running, *once;
  dlrun_buffer* result;
  OK(dlrun_once_begin(job, "finished", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL));
  OK(dlrun_once_commit(once, "x", 1));
  OK(dlrun_once_begin(job, "running", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &running, NULL));
  for (int index = 0; index < 4; ++index) CHECK(pthread_create(&workers[index], NULL, save_in_thread, NULL) == 0);
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      OK(dlrun_once_begin(job, "finished", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, &result));
      CHECK(holds_bytes(result, "x", 1));
      OK(dlrun_once_begin(job, "running", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL));
      _exit(once == NULL);
    }
    CHECK(succeeded(child));
  }
  for (int index = 0; index < 4; ++index) pthread_join(workers[index], NULL);
  OK(dlrun_once_commit(running, NULL, 0));
}

/* A runner dies while its own child lives on. */
static void orphaned_once(void) {
  dlrun_once* once;
  int alive[2];
  CHECK(pipe(alive) == 0);
  const pid_t runner = fork();
  if (runner == 0) {
    OK(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL));
    close(alive[1]);
    if (fork() == 0) CHECK(read(alive[0], &once, 1) == 0);
    _exit(0);
  }
  CHECK(succeeded(runner));
  FAILS(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL), RANK_GONE, "runner");
}

static volatile sig_atomic_t handled;

static void count_signal(int number) { handled += number != 0; }

static void raise_often(int flags, long microseconds) {
  const struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
  const struct itimerval often = {{0, microseconds}, {0, microseconds}};
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &often, NULL);
}

/* It waits for a once that it holds itself. */
static void handlers(void) {
  dlrun_once *held, *once;
  int stopping;
  OK(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &held, NULL));
  raise_often(SA_RESTART, 1000);
  FAILS(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, 100, &once, NULL), TIMEOUT, "running");
  CHECK(handled > 0);
  raise_often(0, 200);
  FAILS(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL), INTERRUPTED, "signal");
  for (int round = 0; round < 500; ++round) OK(dlrun_stop_requested(job, &stopping));
  raise_often(0, 0);
  OK(dlrun_once_commit(held, NULL, 0));
  OK(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL));
  CHECK(!once);
}

/* Rank 0 waits for rank 1, which comes only once the test has interrupted that wait. */
static void control_c(void) {
  const struct sigaction action = {.sa_handler = count_signal};
  sigaction(SIGINT, &action, NULL);
  if (rank == 0) {
    printf("waiting %d\n", (int)getpid());
    FAILS(dlrun_barrier(job, "x", FOREVER), INTERRUPTED, "signal");
    signal(SIGINT, SIG_IGN);
    puts("interrupted");
  }
  OK(dlrun_barrier(job, "after", FOREVER));
  if (rank == 1) FAILS(dlrun_barrier(job, "x", 50), TIMEOUT, "rank 0");
  OK(dlrun_barrier(job, "end", FOREVER));
}

static void stop(void) {
  int stopping = 0;
  signal(SIGTERM, SIG_IGN);
  puts("ready");
  while (!stopping) OK(dlrun_stop_requested(job, &stopping));
  puts("stopping");
}

static void outlive_agent(void) {
  OK(dlrun_heartbeat(job));
  await_test("connected");
  FAILS(dlrun_heartbeat(job), DISCONNECTED, "lost the connection");
  FAILS(dlrun_barrier(job, "x", FOREVER), DISCONNECTED, "cannot reach");
}

static void hold_checkpoint(void) {
  dlrun_checkpoint* checkpoint;
  OK(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint));
  await_test("open");
  OK(dlrun_checkpoint_commit(checkpoint, FOREVER));
  await_test("closed");
}

const struct scenario process_scenarios[] = {{"threads", threads},
                                             {"forks", forks},
                                             {"saving-threads", saving_threads},
                                             {"orphaned-once", orphaned_once},
                                             {"handlers", handlers},
                                             {"control-c", control_c},
                                             {"stop", stop},
                                             {"outlive-agent", outlive_agent},
                                             {"hold-checkpoint", hold_checkpoint},
                                             {NULL, NULL}};
