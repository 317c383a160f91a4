#include "os/descendants.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// Who is whose child. Kernels built without the `children` files need a scan of all processes.
class Family {
 public:
  Family() {
    static const bool listed = access("/proc/thread-self/children", R_OK) == 0;
    kernel_lists_children_ = listed;
    if (listed) return;
    for (const auto& name : list_directory("/proc")) {
      if (const auto pid = parse_in_range(name, 1, INT_MAX)) scanned_[parent_of_process(*pid)].push_back(*pid);
    }
  }

  std::vector<pid_t> children_of(pid_t parent) {
    if (!kernel_lists_children_) return scanned_[parent];
    std::vector<pid_t> children;
    for (const auto& thread : list_directory(format("/proc/{}/task", parent))) {
      const std::string list = read_process_file(parent, format("task/{}/children", thread));
      for (const auto word : split_words(list)) {
        if (const auto pid = parse_in_range(word, 1, INT_MAX)) children.push_back(*pid);
      }
    }
    return children;
  }

 private:
  bool kernel_lists_children_;
  std::map<pid_t, std::vector<pid_t>> scanned_;
};

bool has_children() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void wait_for_child_signal() {
  constexpr timespec kAtMost{0, 20'000'000};
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  sigtimedwait(&child, nullptr, &kAtMost);
}

}  // namespace

void become_subreaper() { must(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphaned processes"); }

std::vector<pid_t> list_children_of(pid_t parent) { return Family().children_of(parent); }

std::vector<pid_t> list_family(pid_t head) {
  Family family;
  std::vector<pid_t> members{head};
  for (std::size_t index = 0; index < members.size(); ++index) {
    for (const pid_t child : family.children_of(members[index])) members.push_back(child);
  }
  return members;
}

std::vector<pid_t> list_children() { return has_children() ? Family().children_of(getpid()) : std::vector<pid_t>(); }

std::vector<pid_t> list_descendants() {
  if (!has_children()) return {};
  std::vector<pid_t> family = list_family(getpid());
  family.erase(family.begin());
  return family;
}

bool reap_children(const std::function<void(pid_t, int)>& on_exit) {
  while (true) {
    int status = 0;
    const pid_t pid = waitpid(-1, &status, WNOHANG);
    if (pid <= 0) return pid == 0;
    if (on_exit) on_exit(pid, status);
  }
}

void await_children(Milliseconds limit, const std::function<bool(pid_t)>& is_spared) {
  const Milliseconds deadline = monotonic_now() + limit;
  while (monotonic_now() < deadline && reap_children({})) {
    auto awaited = list_children();
    if (std::erase_if(awaited, is_spared) > 0 && awaited.empty()) return;
    wait_for_child_signal();
  }
}

std::vector<pid_t> kill_descendants(Milliseconds limit, const std::function<bool(pid_t)>& is_spared) {
  const Milliseconds deadline = monotonic_now() + limit;
  while (reap_children({})) {
    auto doomed = list_children();
    if (is_spared) std::erase_if(doomed, is_spared);
    // Without a spared child to explain the remaining one, an empty list only means that the listing raced.
    if ((doomed.empty() && is_spared) || monotonic_now() >= deadline) return doomed;
    for (const pid_t pid : doomed) {
      kill(-pid, SIGKILL);  // Its group, if it leads one. An unreaped child's id cannot have been reused.
      kill(pid, SIGKILL);
    }
    wait_for_child_signal();
  }
  return {};
}

std::string process_name(pid_t pid) { return std::string(trim(read_process_file(pid, "comm"))); }

std::string describe_process(pid_t pid) { return format("{} ({})", pid, printable(process_name(pid))); }

std::string describe_wait_status(int status) {
  if (WIFSIGNALED(status)) return "was killed by " + signal_name(WTERMSIG(status));
  return format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace dlrun
