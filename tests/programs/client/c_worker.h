#pragma once

#include <dlrun/dlrun.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check_at(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == DLRUN_OK)
#define FAILS(call, status, text) CHECK((call) == DLRUN_ERROR_##status && strstr(dlrun_error_message(), text))
#define FOREVER DLRUN_NO_TIMEOUT

struct scenario {
  const char* name;
  void (*run)(void);
};

/* Each list ends with an empty entry. */
extern const struct scenario call_scenarios[];
extern const struct scenario process_scenarios[];

extern dlrun_job* job;
extern int rank;

void check_at(int holds, const char* text, const char* file, int line);
void put(const char* path, const char* text);
void put_shard(const dlrun_checkpoint* checkpoint);

/* Frees the buffer. */
int holds_bytes(dlrun_buffer* buffer, const void* data, size_t size);

/* Prints `word`, then waits until the test makes a file of that name. */
void await_test(const char* word);
