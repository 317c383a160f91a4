/* c_worker SCENARIO: uses the C interface as one rank, and exits with 0 if all went as it should. */
#include "c_worker.h"

dlrun_job* job;
int rank;

void check_at(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: rank %d: not true: %s\nlast error: %s\n", file, line, rank, text, dlrun_error_message());
  _exit(1);
}

void put(const char* path, const char* text) {
  FILE* file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void put_shard(const dlrun_checkpoint* checkpoint) {
  char path[4096];
  snprintf(path, sizeof path, "%s/shard%d", dlrun_checkpoint_dir(checkpoint), rank);
  put(path, "weights");
}

int holds_bytes(dlrun_buffer* buffer, const void* data, size_t size) {
  const char* bytes = dlrun_buffer_data(buffer);
  const int same = bytes && dlrun_buffer_size(buffer) == size && memcmp(bytes, data, size) == 0 && bytes[size] == '\0';
  dlrun_buffer_free(buffer);
  return same;
}

void await_test(const char* word) {
  puts(word);
  while (access(word, F_OK) != 0) usleep(5000);
}

static int run_from(const struct scenario* list, const char* name) {
  while (list->name && strcmp(list->name, name) != 0) ++list;
  if (list->name) list->run();
  return list->name != NULL;
}

int main(int count, char** arguments) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  CHECK(count == 2);
  if (getenv("CLEAR_VARIABLES")) clearenv();
  const dlrun_status status = dlrun_current(&job);
  if (status != DLRUN_OK) {
    printf("%s: %s\n", dlrun_status_name(status), dlrun_error_message());
    return 2;
  }
  rank = dlrun_rank(job);
  CHECK(run_from(call_scenarios, arguments[1]) || run_from(process_scenarios, arguments[1]));
  return 0;
}
