#include "bootstrap/broadcast.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>

#include "agent/staged_copy.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {

// srun gives all its tasks the same bytes. An installed agent takes the first bootstrap and ignores the rest. A waiting
// shell skips that one, and leaves the second to the agent that it becomes.
Broadcast::Broadcast(BootstrapProcess& srun, std::string step, const Introduction& introduction,
                     std::function<void(std::string)> on_failure)
    : srun_(srun),
      step_(std::move(step)),
      introduction_(introduction),
      on_failure_(std::move(on_failure)),
      paths_(broadcast_paths(introduction.launcher)) {
  srun_.write(format("{}:; trap 'rm -f {}' EXIT; trap 'exit 127' HUP INT PIPE TERM\n",
                     encode_introduction(introduction_), join(paths_, " ")));
  pack_staged_files([this, alive = std::weak_ptr(alive_)](const StagedFiles& staged_files) {
    if (alive.expired()) return;
    staged_files_ = staged_files;
    try_next_path();
  });
}

void Broadcast::cancel() {
  alive_.reset();
  if (sbcast_) kill(std::exchange(sbcast_, nullptr)->pid(), SIGKILL);
}

void Broadcast::try_next_path() {
  Command command{.environment = current_environment()};
  const auto program = find_executable("sbcast", command.environment);
  if (!program) return on_failure_("sbcast is not on PATH");
  command.path = *program;
  command.arguments = {"sbcast", "--jobid=" + step_, "/proc/self/fd/0", paths_[tried_++]};
  command.environment.erase("SBCAST_FORCE");       // It would write to a file that another user has put there.
  command.environment["SBCAST_SEND_LIBS"] = "no";  // As an option, older releases would refuse it.

  const Descriptor file(must(memfd_create("dlrun-parcel", MFD_CLOEXEC), "make a file in memory"));
  fchmod(file.get(), S_IRUSR | S_IWUSR);  // The nodes' files get this mode.
  if (const int problem = write_all(file.get(), staged_files_->files)) return on_failure_(error_text(problem));
  Pipe output = make_pipe();
  Pipe errors = make_pipe();
  const auto keep = [this](std::string_view line) { errors_.add(line); };
  sbcast_ = std::make_unique<BootstrapProcess>(
      StartedBootstrap{spawn(command, {file.get(), output.write_end.get(), errors.write_end.get()}),
                       std::move(output.read_end), std::move(errors.read_end)},
      BootstrapProcess::Handlers{keep, keep});
}

void Broadcast::on_exit(pid_t pid, int wait_status) {
  if (!sbcast_ || sbcast_->pid() != pid) return;
  std::exchange(sbcast_, nullptr)->drain();
  if (wait_status != 0) {
    if (tried_ < paths_.size()) return try_next_path();
    return on_failure_(format("sbcast {}{}", describe_wait_status(wait_status), errors_.text()));
  }
  const std::string open = format(
      "[ -r {0} ] || {{ echo 'dlrun sent a copy of itself with sbcast, but the job cannot see {0}' >&2; exit 127; }}; "
      "exec 3<{0}; rm -f {1}",
      paths_[tried_ - 1], join(paths_, " "));
  srun_.write(unpack_line(*std::exchange(staged_files_, nullptr), open) + encode_introduction(introduction_));
}

}  // namespace dlrun
