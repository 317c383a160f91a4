// spawn_loop COUNT PROGRAM [ARG...]: the least that any launcher must do.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int argc, char** argv) {
  const long count = argc > 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (count < 1) {
    std::fputs("usage: spawn_loop COUNT PROGRAM [ARG...]\n", stderr);
    return 2;
  }
  bool failed = false;
  for (long index = 0; index < count && !failed; ++index) {
    const int error = posix_spawnp(nullptr, argv[2], nullptr, nullptr, argv + 2, environ);
    if (error != 0) std::fprintf(stderr, "spawn_loop: %s: %s\n", argv[2], std::strerror(error));
    failed = error != 0;
  }
  for (int status = 0; wait(&status) > 0;) failed = failed || status != 0;
  return failed ? 1 : 0;
}
