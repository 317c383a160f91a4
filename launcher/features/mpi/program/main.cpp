// dlrun-pmix holds all of dlrun's use of libpmix, whose threads, memory and crashes thus stay out of dlrun, and which
// a node may lack.

#include <pmix.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "features/mpi/program/client.hpp"
#include "features/mpi/program/libpmix.hpp"
#include "features/mpi/program/server.hpp"

int main(int count, char** arguments) {
  const std::string_view role = count == 2 ? arguments[1] : "";
  if (role != "--version" && role != "client" && role != "server") {
    std::fputs("dlrun-pmix: only dlrun runs this program; --version names its PMIx library\n", stderr);
    return dlrun::kExitOwnFailure;
  }
  if (const auto loaded = dlrun::load_libpmix(); !loaded) {
    std::fprintf(stderr, "%s\n", loaded.error().message.c_str());
    return dlrun::kExitCannotRun;
  }
  if (role == "--version") return std::puts(DLRUN_PMIX(PMIx_Get_version)()) < 0 ? 1 : 0;
  dlrun::Parent parent;
  (role == "client" ? dlrun::run_client : dlrun::run_server)(parent);
  _exit(0);
}
