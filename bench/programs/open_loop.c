// open_loop open|fopen|stat FILE...: prints the microseconds that a preloaded library adds to one such call.
//
// Short batches through the program's own symbols alternate with batches straight into libc, so that both meet the same
// machine. Only rank 1 measures, after it has written some files into out/.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { kPairs = 201, kCallsInBatch = 200, kFilesWritten = 100 };

struct Calls {
  int (*open)(const char*, int, ...);
  int (*close)(int);
  FILE* (*fopen)(const char*, const char*);
  int (*fclose)(FILE*);
  int (*stat)(const char*, struct stat*);
};

// Returns 0 on success.
typedef int Use(const struct Calls* calls, const char* path);

static int use_open(const struct Calls* calls, const char* path) { return calls->close(calls->open(path, O_RDONLY)); }

static int use_fopen(const struct Calls* calls, const char* path) {
  FILE* file = calls->fopen(path, "r");
  return file == NULL ? -1 : calls->fclose(file);
}

static int use_stat(const struct Calls* calls, const char* path) {
  struct stat status;
  return calls->stat(path, &status);
}

static void find(void* library, const char* name, void* function) {
  void* found = dlsym(library, name);
  if (found == NULL) errx(1, "%s", dlerror());
  *(void**)function = found;
}

static struct Calls calls_in(void* library) {
  struct Calls calls;
  find(library, "open", &calls.open);
  find(library, "close", &calls.close);
  find(library, "fopen", &calls.fopen);
  find(library, "fclose", &calls.fclose);
  find(library, "stat", &calls.stat);
  return calls;
}

static void write_files(void) {
  for (int index = 0; index < kFilesWritten; ++index) {
    char* path = NULL;
    if (asprintf(&path, "out/written-%d", index) < 0) err(1, "asprintf");
    FILE* file = fopen(path, "w");
    if (file == NULL || fputs("x", file) < 0 || fclose(file) != 0) err(1, "%s", path);
    free(path);
  }
}

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static double call_us(Use* use, const struct Calls* calls, char** paths, int count) {
  const double started = now_us();
  for (int index = 0; index < kCallsInBatch; ++index) {
    if (use(calls, paths[index % count]) != 0) errx(1, "cannot read %s", paths[index % count]);
  }
  return (now_us() - started) / kCallsInBatch;
}

static int compare(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

int main(int argc, char** argv) {
  const char* name = argc > 2 ? argv[1] : "";
  Use* use = NULL;
  if (strcmp(name, "open") == 0) use = use_open;
  if (strcmp(name, "fopen") == 0) use = use_fopen;
  if (strcmp(name, "stat") == 0) use = use_stat;
  const char* rank = getenv("RANK");
  if (use == NULL || rank == NULL) errx(2, "usage: dlrun -n2 open_loop open|fopen|stat FILE...");
  if (strcmp(rank, "1") != 0) return 0;

  write_files();
  const struct Calls sides[2] = {calls_in(RTLD_DEFAULT), calls_in(dlopen(LIBC_SO, RTLD_NOW))};
  double added[kPairs];
  for (int pair = 0; pair < kPairs; ++pair) {
    double took[2];
    for (int turn = pair; turn < pair + 2; ++turn) took[turn % 2] = call_us(use, &sides[turn % 2], argv + 2, argc - 2);
    added[pair] = took[0] - took[1];
  }
  qsort(added, kPairs, sizeof *added, compare);
  printf("%.3f\n", added[kPairs / 2]);
  return 0;
}
