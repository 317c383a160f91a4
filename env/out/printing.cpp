#include "out/printing.hpp"

#include <unistd.h>

#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/own_lines.hpp"

namespace dlrun::out {

void tell(std::string_view message) { write_all(STDERR_FILENO, lines_of("dlrun-out", message)); }

int report(const Error& error) {
  write_all(STDERR_FILENO, lines_of("dlrun-out", error));
  return error.status;
}

int print(std::string_view text) {
  const int problem = write_all(STDOUT_FILENO, text);
  return problem == 0 ? 0 : report({"cannot write to stdout: " + error_text(problem)});
}

}  // namespace dlrun::out
