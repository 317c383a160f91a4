#include "bootstrap/staging.hpp"

#include <sodium.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>
#include <vector>

#include <mutex>
#include "base/bytes.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "bootstrap/remote_command.hpp"
#include "machine/installation.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// It becomes one line. $2 is the agent's flag. Its variables have a prefix, since one of the user's with the same name
// would reach the workers changed. dd, unlike some versions of head, reads no more than it is asked for.
// The folder is named as a scratch folder is, so that a later job removes one that SIGKILL has left. The local places
// come first: NFS cannot remove a program that runs.
constexpr std::string_view kUnpack = R"sh(
dlrun_fail() {{ echo "dlrun sent a copy of itself, but $1" >&2; exit 127; }};
[ "$(uname -m)" = {0} ] || dlrun_fail "it is for {0} and the node is $(uname -m)";
for dlrun_tool in dd od tr sha256sum; do
  command -v $dlrun_tool >/dev/null || dlrun_fail "the node has no $dlrun_tool to unpack it with";
done;
dlrun_name=dlrun-$(od -An -N8 -tx8 /dev/urandom | tr -d ' ');
dlrun_copy=;
trap '[ -z "$dlrun_copy" ] || rm -rf "$dlrun_copy"' EXIT;
trap 'exit 127' HUP INT PIPE TERM;
for dlrun_base in /tmp /var/tmp /dev/shm "$XDG_RUNTIME_DIR" "$TMPDIR" "$HOME"; do
  case $dlrun_base in /*) mkdir -m 700 "$dlrun_base/$dlrun_name" || continue;; *) continue;; esac;
  dlrun_copy=$dlrun_base/$dlrun_name;
  (cd "$dlrun_copy" && dd if=/dev/zero of=try bs={1} count=1 && true >try && chmod u+x try && ./try && rm try) && break;
  rm -rf "$dlrun_copy";
  dlrun_copy=;
done 2>/dev/null;
[ -n "$dlrun_copy" ] ||
  dlrun_fail 'none of /tmp, /var/tmp, /dev/shm, $XDG_RUNTIME_DIR, $TMPDIR and $HOME has room and lets a program run';
dlrun_take() {{ true >"$1" && {{ [ $2 = 0 ] || dd of="$1" bs=$2 count=1 iflag=fullblock status=none; }}; }};
(cd "$dlrun_copy" && mkdir -p {2} && {3}) <&3 || dlrun_fail "it could not be written to $dlrun_copy";
[ "$(cd "$dlrun_copy" && cat {4} | sha256sum)" = '{5}  -' ] || dlrun_fail 'what arrived has another SHA-256';
exec 3<&-;
chmod u+x "$dlrun_copy"/bin/*;
"$dlrun_copy/bin/dlrun" --version </dev/null >/dev/null || dlrun_fail 'it does not run on the node';
exec "$dlrun_copy/bin/dlrun" "$2" {6})sh";

class Packer {
 public:
  // A file that this installation lacks is left out. A job that needs it says so on the node.
  void add_file(const std::string& source, const std::string& name) {
    const auto content = read_small_file(source);
    if (!content) return;
    contents_ += *content;
    names_.push_back(name);
    folders_.insert(parent_of(name));
    commands_.push_back(join_for_any_shell({"dlrun_take", name, std::to_string(content->size())}));
  }

  void add_python(const std::string& folder) {
    for (const auto& entry : list_directory(own_data(folder))) {
      const std::string name = format("{}/{}", folder, entry);
      if (name.find('\n') != std::string::npos) continue;
      name.ends_with(".py") ? add_file(own_data(name), "share/dlrun/" + name) : add_python(name);
    }
  }

  PackedFiles finish() && {
    constexpr std::size_t kRoomForFolders = 1 << 20;
    utsname system{};
    uname(&system);
    std::string script = format(kUnpack, join_for_any_shell({system.machine}), contents_.size() + kRoomForFolders,
                                join_for_any_shell({folders_.begin(), folders_.end()}), join(commands_, " && "),
                                join_for_any_shell(names_), hash(), kSentFlag);
    std::ranges::replace(script, '\n', ' ');
    return {std::move(contents_), std::move(script)};
  }

 private:
  // SHA-256, since every node has a tool for it.
  std::string hash() const {
    std::array<unsigned char, crypto_hash_sha256_BYTES> sum{};
    crypto_hash_sha256(sum.data(), reinterpret_cast<const unsigned char*>(contents_.data()), contents_.size());
    return to_hex({reinterpret_cast<const char*>(sum.data()), sum.size()});
  }

  std::string contents_;
  std::vector<std::string> names_;
  std::set<std::string> folders_;
  std::vector<std::string> commands_;
};

StagedFiles pack() {
  Packer packer;
  for (const auto& [path, name] : list_own_binaries()) packer.add_file(path, name);
  packer.add_python("python");
  packer.add_python("preload");
  packer.add_python("hooks");
  return std::make_shared<const PackedFiles>(std::move(packer).finish());
}

}  // namespace

StagedFiles pack_staged_files() {
  static std::mutex mutex;
  static std::weak_ptr<const PackedFiles> in_use;
  const std::lock_guard lock(mutex);
  StagedFiles files = in_use.lock();
  if (!files) in_use = files = pack();
  return files;
}

std::string unpack_line(const PackedFiles& packed, std::string_view open) {
  return format(":; {};{}\n", open, packed.script);
}

// srun gives all its tasks the same bytes. An installed agent takes the first bootstrap and ignores the rest. A waiting
// shell skips that one, and leaves the second to the agent that it becomes.
Broadcast::Broadcast(BootstrapProcess& srun, std::string step, bool has_own_tmp, const Introduction& introduction,
                     std::function<void(std::string)> on_failure)
    : srun_(srun),
      step_(std::move(step)),
      introduction_(introduction),
      on_failure_(std::move(on_failure)),
      paths_(broadcast_paths(introduction.head_key)) {
  if (has_own_tmp) std::ranges::reverse(paths_);
  srun_.write(format("{}:; trap 'rm -f {}' EXIT; trap 'exit 127' HUP INT PIPE TERM\n",
                     encode_introduction(introduction_), join(paths_, " ")));
  background_.run(pack_staged_files, [this](const StagedFiles& staged_files) {
    staged_files_ = staged_files;
    try_next_path();
  });
}

void Broadcast::cancel() {
  background_.cancel();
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

  const Descriptor file(must(memfd_create("dlrun-staged-files", MFD_CLOEXEC), "make a file in memory"));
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
