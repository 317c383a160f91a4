// Asks the workers' interpreter what it is and what it has installed. Only running it sees through shims and wrappers.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "os/event_loop.hpp"
#include "os/spawn.hpp"
#include "protocol/python_installation.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

struct PythonQuery {
  Command command;
  PythonInstallation::Origin origin;  // Of an interpreter that is not the system's.

  // Absent unless `output` holds the whole answer.
  std::optional<PythonInstallation> read_answer(std::string_view output) const;
};

// Absent if the program is not Python. It may block.
std::optional<PythonQuery> make_python_query(const JobSpec& job, const Command& worker);

// Runs the query from an event loop, whose owner reaps the child. The result is empty if `limit` passes first.
class PythonQueryRun {
 public:
  PythonQueryRun(PythonQuery query, std::string host, Milliseconds limit,
                 std::function<void(Result<PythonInstallation>)> on_done);

 private:
  void read();
  void end(Result<PythonInstallation> result);

  PythonQuery query_;
  std::string host_;
  std::function<void(Result<PythonInstallation>)> on_done_;
  pid_t pid_ = 0;
  std::string output_;
  Watch pipe_;
  Timer limit_;
};

}  // namespace dlrun
