// Takes getaddrinfo's place in the unit tests and the fuzzer, so that no made-up name is sent to a name server.

#include <netdb.h>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker fixes these names.
extern "C" decltype(getaddrinfo) __real_getaddrinfo;

extern "C" int __wrap_getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** found) {
  addrinfo numeric = hints != nullptr ? *hints : addrinfo{};
  numeric.ai_flags |= AI_NUMERICHOST;
  return __real_getaddrinfo(name, service, &numeric, found);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
