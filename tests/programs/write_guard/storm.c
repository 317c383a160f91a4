// More threads than the guard has buffers write files on the smallest of stacks, while signal handlers and forks do
// too.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kThreads = 48, kRounds = 20 };

static void append_to(const char* path) {
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
  if (file < 0 || write(file, "x", 1) != 1) abort();
  close(file);
}

static void on_signal(int number) {
  const int before = errno;
  append_to(number == SIGUSR1 ? "out/signals" : "out/wrong");
  errno = before;
}

static pthread_t threads[kThreads];
static pthread_barrier_t all_there;

static void* work(void* slot) {
  const long index = (pthread_t*)slot - threads;
  pthread_barrier_wait(&all_there);
  for (int round = 0; round < kRounds; ++round) {
    pthread_kill(threads[(index + 1) % kThreads], SIGUSR1);
    append_to("out/threads");
  }
  const pid_t child = fork();
  if (child == 0) {
    append_to("out/forks");
    _exit(0);
  }
  int status = 1;
  if (waitpid(child, &status, 0) != child || status != 0) abort();
  pthread_barrier_wait(&all_there);
  return NULL;
}

int main(void) {
  const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 2 * (size_t)PTHREAD_STACK_MIN);
  pthread_barrier_init(&all_there, NULL, kThreads + 1);
  for (int index = 0; index < kThreads; ++index) pthread_create(&threads[index], &small, work, &threads[index]);
  pthread_barrier_wait(&all_there);
  pthread_barrier_wait(&all_there);
  for (int index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
  return 0;
}
