// A user's own preloaded library: it sends every fopen of "alias" to "out/aliased".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

__attribute__((visibility("default"))) FILE* fopen(const char* path, const char* mode) {
  FILE* (*next)(const char*, const char*) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "fopen");
  return next(strcmp(path, "alias") == 0 ? "out/aliased" : path, mode);
}
