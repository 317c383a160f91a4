/* Each call of the interface, and its errors. */
#include <math.h>

#include "c_worker.h"

enum { kLargest = 16 << 20 };

static const char* shown(const char* path) { return path ? path : "-"; }

static void describe(void) {
  const char *rank_dir, *scratch, *resume_from;
  int stopping = 1;
  OK(dlrun_rank_dir(job, &rank_dir));
  OK(dlrun_scratch(job, &scratch));
  OK(dlrun_resume_from(job, &resume_from));
  OK(dlrun_heartbeat(job));
  OK(dlrun_stop_requested(job, &stopping));
  CHECK(!stopping && access(scratch, W_OK) == 0 && (!rank_dir || access(rank_dir, W_OK) == 0));
  printf("rank=%d/%d local=%d/%d node=%d ", rank, dlrun_world_size(job), dlrun_local_rank(job),
         dlrun_local_world_size(job), dlrun_node_rank(job));
  printf("writer_rank=%d writer=%d leader=%d attempt=%d device=%d ", dlrun_writer_rank(job), dlrun_is_writer(job),
         dlrun_is_node_leader(job), dlrun_attempt(job), dlrun_device(job));
  printf("job=%s host=%s version=%s output=%s rank_dir=%s scratch=%s resume=%s\n", dlrun_job_id(job), dlrun_host(job),
         dlrun_version(), shown(dlrun_output_dir(job)), shown(rank_dir), scratch, shown(resume_from));
}

static void files(void) {
  char text[32];
  dlrun_publication* publication;
  snprintf(text, sizeof text, "by%d", rank);
  OK(dlrun_write_text(job, "deep/text", text));
  OK(dlrun_write_bytes(job, "bytes", "a\0b", 3));
  OK(dlrun_write_bytes(job, "empty", NULL, 0));
  OK(dlrun_write_text(job, "old", "old"));
  OK(dlrun_barrier(job, "written", FOREVER));
  OK(dlrun_remove(job, "old"));
  OK(dlrun_remove(job, "old"));

  OK(dlrun_publish_begin(job, text, &publication));
  put(dlrun_publish_path(publication), "kept");
  OK(dlrun_publish_commit(publication));
  OK(dlrun_publish_begin(job, text, &publication));
  put(dlrun_publish_path(publication), "dropped");
  dlrun_publish_abort(publication);
  OK(dlrun_publish_begin(job, text, &publication));
  CHECK(dlrun_publish_commit(publication) != DLRUN_OK); /* Nothing was written. */
}

static void collectives(void) {
  const int last = dlrun_world_size(job) - 1;
  char* large = memset(malloc(kLargest + 1), 'x', kLargest + 1);
  dlrun_buffer* result;
  for (int round = 0; round < 50; ++round) {
    const int root = round % (last + 1), mine = round * 100 + rank, expected = round * 100 + root;
    OK(dlrun_barrier(job, "round", round % 2 ? FOREVER : INT64_MAX));
    OK(dlrun_broadcast(job, "round", root, &mine, sizeof mine, FOREVER, &result));
    CHECK(holds_bytes(result, &expected, sizeof expected));
  }
  OK(dlrun_broadcast(job, "large", last, rank == last ? large : NULL, kLargest, FOREVER, &result));
  CHECK(holds_bytes(result, large, kLargest));
  FAILS(dlrun_broadcast(job, "larger", rank, large, kLargest + 1, FOREVER, &result), USAGE, "16 MiB");
  OK(dlrun_broadcast(job, "empty", 0, NULL, 0, FOREVER, &result));
  CHECK(holds_bytes(result, "", 0));
  free(large);
}

static void run_once(const char* name, int scope, const char* key) {
  dlrun_once* once;
  dlrun_buffer* result;
  OK(dlrun_once_begin(job, name, scope, key, FOREVER, &once, &result));
  CHECK(!once != !result);
  if (once) printf("ran %s\n", name);
  if (once) OK(dlrun_once_commit(once, "a\0b", 3));
  if (result) CHECK(holds_bytes(result, "a\0b", 3));
}

static void onces(void) {
  for (int call = 0; call < 2; ++call) {
    run_once("job", DLRUN_ONCE_PER_JOB, NULL);
    run_once("node", DLRUN_ONCE_PER_NODE, NULL);
    run_once("keyed", DLRUN_ONCE_PER_JOB, getenv("KEY"));
  }
  dlrun_once* once;
  if (dlrun_once_begin(job, "bad", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL) == DLRUN_OK) {
    dlrun_once_abort(once, "no network", 7);
  }
  FAILS(dlrun_once_begin(job, "bad", DLRUN_ONCE_PER_JOB, NULL, FOREVER, &once, NULL), FAILED, "no network");
  CHECK(!once && dlrun_error_exit_status() == 7);
}

static void checkpoints(void) {
  dlrun_checkpoint *first, *second;
  OK(dlrun_checkpoint_begin(job, 10, FOREVER, &first));
  OK(dlrun_checkpoint_begin(job, 20, 60000, &second));
  put_shard(first);
  put_shard(second);
  OK(dlrun_checkpoint_set_metric(second, "loss", 9));
  OK(dlrun_checkpoint_set_metric(second, "loss", 0.1 + 0.2 + rank));
  OK(dlrun_checkpoint_set_metric(second, "odd", -NAN));
  OK(dlrun_checkpoint_set_metric(second, "far", -INFINITY));
  FAILS(dlrun_checkpoint_set_metric(second, "\xff", 1), USAGE, "UTF-8");
  OK(dlrun_checkpoint_commit(second, 60000));
  OK(dlrun_checkpoint_commit(first, FOREVER));

  OK(dlrun_checkpoint_begin(job, 30, FOREVER, &first));
  put_shard(first);
  OK(dlrun_barrier(job, "saved", FOREVER));
  if (rank == 0) dlrun_checkpoint_abort(first, "out of memory");
  if (rank != 0) FAILS(dlrun_checkpoint_commit(first, FOREVER), FAILED, "out of memory");
}

static void misuse(void) {
  dlrun_publication* publication = (dlrun_publication*)job;
  dlrun_checkpoint* checkpoint;
  dlrun_buffer* result;
  dlrun_once* once;
  FAILS(dlrun_current(NULL), USAGE, "dlrun_current: `job` is NULL");
  FAILS(dlrun_barrier(NULL, "x", FOREVER), USAGE, "`job` is NULL");
  FAILS(dlrun_barrier(job, NULL, FOREVER), USAGE, "`name` is NULL");
  FAILS(dlrun_barrier(job, "", FOREVER), USAGE, "needs a name");
  FAILS(dlrun_barrier(job, "x", -2), USAGE, "not -2");
  FAILS(dlrun_broadcast(job, "x", dlrun_world_size(job), "", 0, FOREVER, &result), USAGE, "root");
  FAILS(dlrun_broadcast(job, "x", rank, NULL, 1, FOREVER, &result), USAGE, "`data` is NULL");
  FAILS(dlrun_once_begin(job, "x", 2, NULL, FOREVER, &once, NULL), USAGE, "scope");
  FAILS(dlrun_checkpoint_begin(job, -1, FOREVER, &checkpoint), USAGE, "not -1");
  FAILS(dlrun_checkpoint_commit(NULL, FOREVER), USAGE, "NULL");
  FAILS(dlrun_write_text(job, "../out", ""), USAGE, "../out");
  FAILS(dlrun_remove(job, ".dlrun"), USAGE, ".dlrun");
  FAILS(dlrun_publish_begin(job, "/elsewhere", &publication), USAGE, "/elsewhere");
  CHECK(!publication && !dlrun_publish_path(NULL) && dlrun_rank(NULL) == -1);
  CHECK(strcmp(dlrun_status_name(DLRUN_ERROR_RANK_GONE), "rank-gone") == 0);
  CHECK(strcmp(dlrun_status_name(99), "unknown") == 0);
  dlrun_publish_abort(NULL);
  dlrun_once_abort(NULL, NULL, 1);
  dlrun_checkpoint_abort(NULL, NULL);
  dlrun_buffer_free(NULL);
  OK(dlrun_barrier(job, "still fine", FOREVER));
}

static void no_output(void) {
  dlrun_checkpoint* checkpoint;
  dlrun_once* once;
  FAILS(dlrun_write_text(job, "x", ""), USAGE, "--output-dir");
  FAILS(dlrun_remove(job, "x"), USAGE, "--output-dir");
  FAILS(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint), USAGE, "--output-dir");
  FAILS(dlrun_once_begin(job, "x", DLRUN_ONCE_PER_JOB, "key", FOREVER, &once, NULL), USAGE, "--output-dir");
  run_once("plain", DLRUN_ONCE_PER_JOB, NULL);
}

/* For two ranks. */
static void disagreement(void) {
  dlrun_publication* publication = NULL;
  if (rank == 0) OK(dlrun_publish_begin(job, "model", &publication));
  if (rank == 0) FAILS(dlrun_barrier(job, "alone", 20), TIMEOUT, "rank 1");
  OK(dlrun_barrier(job, "open", FOREVER));
  if (rank == 1) FAILS(dlrun_publish_begin(job, "model", &publication), CONFLICT, "rank 0");
  OK(dlrun_barrier(job, "tried", FOREVER));
  dlrun_publish_abort(publication);
  if (rank == 0) FAILS(dlrun_barrier(job, "never", FOREVER), RANK_GONE, "rank 1");
}

/* Rank 0's first call is refused, so the ranks' second calls belong together. */
static void refused_checkpoint(void) {
  dlrun_checkpoint* checkpoint;
  if (rank == 0) FAILS(dlrun_checkpoint_begin(job, 1, -2, &checkpoint), USAGE, "not -2");
  OK(dlrun_barrier(job, "refused", FOREVER));
  if (rank != 0) FAILS(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint), FAILED, "not -2");
  OK(dlrun_checkpoint_begin(job, 1, FOREVER, &checkpoint));
  put_shard(checkpoint);
  OK(dlrun_checkpoint_commit(checkpoint, FOREVER));
}

/* Each line of the file is STEP LOSS SCRIPT, with - for no loss. A script that fails aborts its save. */
static void saves(void) {
  FILE* file = fopen("saves", "r");
  char number[32], loss[32], script[1024];
  while (fscanf(file, "%31s %31s %1023[^\n]", number, loss, script) == 3) {
    const long step = strtol(number, NULL, 10);
    dlrun_checkpoint* checkpoint;
    OK(dlrun_checkpoint_begin(job, step, FOREVER, &checkpoint));
    if (strcmp(loss, "-") != 0) OK(dlrun_checkpoint_set_metric(checkpoint, "loss", strtod(loss, NULL)));
    setenv("DLRUN_CHECKPOINT_DIR", dlrun_checkpoint_dir(checkpoint), 1);
    if (system(script) != 0) { /* NOLINT(cert-env33-c) */
      dlrun_checkpoint_abort(checkpoint, NULL);
    } else if (dlrun_checkpoint_commit(checkpoint, FOREVER) != DLRUN_OK) {
      fprintf(stderr, "refused %ld: %s\n", step, dlrun_error_message());
    }
  }
  fclose(file);
}

const struct scenario call_scenarios[] = {{"describe", describe},
                                          {"files", files},
                                          {"collectives", collectives},
                                          {"onces", onces},
                                          {"checkpoints", checkpoints},
                                          {"misuse", misuse},
                                          {"no-output", no_output},
                                          {"disagreement", disagreement},
                                          {"refused-checkpoint", refused_checkpoint},
                                          {"saves", saves},
                                          {NULL, NULL}};
