#include "machine/python_query.hpp"

#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/python_command.hpp"
#include "machine/python_environment.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kBeginning = "\ndlrun-python\n";
constexpr std::string_view kEnd = "\ndlrun-python-end\n";

// It imports nothing that Python has not loaded by itself. The working directory is no part of the installation.
constexpr const char* kScript = R"python(
import os, sys
lines = ["", "dlrun-python", sys.executable, "%d.%d.%d" % sys.version_info[:3], sys.prefix]
for folder in filter(None, sys.path):
    try:
        lines += sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    except OSError:
        pass
text = "\n".join(lines + ["dlrun-python-end", ""])
with os.fdopen(1, "wb") as out:
    out.write(text if bytes is str else os.fsencode(text))
os._exit(0)
)python";

}  // namespace

std::optional<PythonInstallation> PythonQuery::read_answer(std::string_view output) const {
  const auto beginning = output.find(kBeginning);
  if (beginning == std::string_view::npos) return std::nullopt;
  output.remove_prefix(beginning + kBeginning.size());
  const auto end = output.find(kEnd);
  const auto lines = split(output.substr(0, end), '\n');
  if (end == std::string_view::npos || lines.size() < 3) return std::nullopt;
  const bool is_systems = lines[2] == "/usr" || lines[2] == "/usr/local";
  PythonInstallation python{std::string(lines[0]), std::string(lines[1]),
                            is_systems ? PythonInstallation::Origin::kSystem : origin};
  note_packages({lines.begin() + 3, lines.end()}, python);
  return python;
}

std::optional<PythonQuery> make_python_query(const JobSpec& job, const Command& worker) {
  auto python = python_command_of(job, worker);
  if (!python) return std::nullopt;
  using Origin = PythonInstallation::Origin;
  const std::string kept = kept_python_folder(job);
  const bool is_nodes = !kept.empty() && (worker.path.starts_with(kept) || python->interpreter.front() != worker.path);
  PythonQuery query{worker, is_nodes ? Origin::kNode : Origin::kUser};
  query.command.path = python->interpreter.front();
  query.command.arguments = std::move(python->interpreter);
  query.command.arguments.insert(query.command.arguments.end(), {"-c", kScript});
  return query;
}

PythonQueryRun::PythonQueryRun(PythonQuery query, std::string host, Milliseconds limit,
                               std::function<void(Result<PythonInstallation>)> on_done)
    : query_(std::move(query)), host_(std::move(host)), on_done_(std::move(on_done)), limit_([this] {
        kill(-pid_, SIGKILL);
        end(PythonInstallation());
      }) {
  const Descriptor null = open_null();
  Pipe pipe = make_pipe();
  pid_ = spawn(query_.command, {null.get(), pipe.write_end.get(), pipe.write_end.get()}).pid;
  pipe_ = Watch(std::move(pipe.read_end), [this] { read(); });
  pipe_.want({.read = true});
  limit_.start(limit);
}

// It does not wait for the pipe's end, which something that Python's start-up has left running could hold off.
void PythonQueryRun::read() {
  std::array<char, 16384> buffer{};
  const auto count = read_some(pipe_.descriptor(), buffer.data(), buffer.size());
  output_.append(buffer.data(), count.value_or(0));
  if (auto python = query_.read_answer(output_)) return end(std::move(*python));
  if (count != 0) return;
  const std::string_view last_line = split(trim(output_), '\n').back();
  end(Error{format("'{}' does not run on {}{}{}", printable(query_.command.path), host_, last_line.empty() ? "" : ": ",
                   printable(last_line)),
            "run it there; its environment may be broken, or built for another system", kExitCannotRun});
}

void PythonQueryRun::end(Result<PythonInstallation> result) {
  pipe_ = {};
  limit_.stop();
  on_done_(std::move(result));
}

}  // namespace dlrun
