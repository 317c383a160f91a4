/* A run that saves checkpoints, saves once more when it is told to stop, and resumes where it was.
 *
 *   cc checkpoint.c $(pkg-config --cflags --libs dlrun) -o checkpoint
 *   dlrun --simulate -N2 -g2 --output-dir run-c --keep-last 2 ./checkpoint 500
 *
 * Press Ctrl-C and run it again. It also runs without dlrun, in the working directory. */
#define _POSIX_C_SOURCE 200809L

#include <dlrun/dlrun.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct state {
  long step;
  long weight;
};

static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

static void check(dlrun_status status) {
  if (status == DLRUN_OK) return;
  fprintf(stderr, "checkpoint: %s\n", dlrun_error_message());
  exit(1);
}

/* Exiting with a checkpoint open aborts it for every rank. */
static void transfer(dlrun_job* job, const char* directory, const char* mode, struct state* state) {
  char path[4096];
  snprintf(path, sizeof path, "%s/rank%d", directory, dlrun_rank(job));
  FILE* file = fopen(path, mode);
  if (!file || !(*mode == 'r' ? fread(state, sizeof *state, 1, file) : fwrite(state, sizeof *state, 1, file)) ||
      fclose(file) != 0) {
    perror(path);
    exit(1);
  }
}

static void save(dlrun_job* job, struct state* state) {
  dlrun_checkpoint* checkpoint;
  check(dlrun_checkpoint_begin(job, state->step, DLRUN_NO_TIMEOUT, &checkpoint));
  transfer(job, dlrun_checkpoint_dir(checkpoint), "wb", state);
  check(dlrun_checkpoint_set_metric(checkpoint, "loss", 1.0 / (double)state->step));
  check(dlrun_checkpoint_commit(checkpoint, DLRUN_NO_TIMEOUT));
  if (dlrun_is_writer(job)) printf("saved step %ld\n", state->step);
}

/* Signals reach the ranks at different steps, so one rank decides for all. */
static int should_stop(dlrun_job* job) {
  const char mine = signalled ? 'y' : 'n';
  dlrun_buffer* answer;
  check(dlrun_broadcast(job, "stop", dlrun_writer_rank(job), &mine, 1, DLRUN_NO_TIMEOUT, &answer));
  const int stop = *(const char*)dlrun_buffer_data(answer) == 'y';
  dlrun_buffer_free(answer);
  return stop;
}

int main(int count, char** arguments) {
  const long steps = count > 1 ? strtol(arguments[1], NULL, 10) : 100;
  /* Without SA_RESTART the signal would interrupt a commit. */
  const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  setvbuf(stdout, NULL, _IOLBF, 0);

  dlrun_job* job;
  const char* resume_from;
  check(dlrun_current(&job));
  check(dlrun_resume_from(job, &resume_from));
  struct state state = {0, dlrun_rank(job) + 1};
  if (resume_from) transfer(job, resume_from, "rb", &state);
  if (dlrun_is_writer(job)) printf("starting from step %ld\n", state.step);

  for (int stop = 0; !stop && state.step < steps;) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL); /* The training would go here. */
    state.weight = (state.weight * 31 + ++state.step) % 1000003;
    stop = should_stop(job);
    if (stop || state.step % 10 == 0 || state.step == steps) save(job, &state);
  }
  printf("rank %d: step %ld, weight %ld\n", dlrun_rank(job), state.step, state.weight);
  return 0;
}
