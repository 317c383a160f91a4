#include "os/processes.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <charconv>
#include <climits>
#include <csignal>
#include <map>
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// From a file with lines such as "name value".
std::optional<std::uint64_t> find_number(std::string_view text, std::string_view name, int base = 10) {
  for (const auto line : split(text, '\n')) {
    const auto words = split_words(line);
    std::uint64_t number = 0;
    if (words.size() >= 2 && words[0] == name &&
        std::from_chars(words[1].begin(), words[1].end(), number, base).ec == std::errc())
      return number;
  }
  return std::nullopt;
}

// The positions in proc(5), less the two up to the name.
enum StatField {
  kState = 0,
  kParent = 1,
  kUserTime = 11,
  kChildrensSystemTime = 14,
  kStartTime = 19,
  kResidentPages = 21
};

// The name may hold spaces and brackets.
std::vector<std::string_view> stat_fields(std::string_view text) {
  return split_words(text.substr(text.rfind(')') + 1));
}

constexpr std::uint64_t bit_of(int signal) { return std::uint64_t{1} << (signal - 1); }

bool is_in_sigwait(pid_t thread) {
  return read_process_file(thread, "wchan").find("sigtimedwait") != std::string::npos ||
         read_process_file(thread, "syscall").starts_with(format("{} ", SYS_rt_sigtimedwait));
}

// A thread in sigwait, or a signalfd.
bool has_signal_reader(pid_t pid) {
  const auto waits = [](const std::string& thread) {
    return is_in_sigwait(parse_in_range(thread, 1, INT_MAX).value_or(0));
  };
  const auto is_signalfd = [pid](const std::string& descriptor) {
    return read_process_file(pid, "fdinfo/" + descriptor).find("\nsigmask:") != std::string::npos;
  };
  return std::ranges::any_of(list_directory(format("/proc/{}/task", pid)), waits) ||
         std::ranges::any_of(list_directory(format("/proc/{}/fdinfo", pid)), is_signalfd);
}

}  // namespace

std::string read_process_file(pid_t pid, std::string_view name) {
  return read_small_file(format("/proc/{}/{}", pid, name)).value_or("");
}

std::optional<ProcessStatus> read_process_status(pid_t pid) {
  const std::string text = read_process_file(pid, "stat");
  const auto fields = stat_fields(text);
  if (fields.size() <= kResidentPages) return std::nullopt;
  const auto number = [&](int field) { return parse_natural(fields[field]).value_or(0); };
  std::int64_t ticks = 0;
  for (int field = kUserTime; field <= kChildrensSystemTime; ++field) ticks += number(field);
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return ProcessStatus{
      fields[kState][0],
      static_cast<pid_t>(number(kParent)),
      static_cast<pid_t>(find_number(read_process_file(pid, "status"), "TracerPid:").value_or(0)),
      ticks * kSecond / sysconf(_SC_CLK_TCK),
      number(kResidentPages) * getpagesize(),
      now.tv_sec * kSecond + now.tv_nsec / 1'000'000 - number(kStartTime) * kSecond / sysconf(_SC_CLK_TCK)};
}

pid_t parent_of_process(pid_t pid) {
  const std::string text = read_process_file(pid, "stat");
  const auto fields = stat_fields(text);
  return fields.size() > kParent ? parse_in_range(fields[kParent], 0, INT_MAX).value_or(0) : 0;
}

std::string program_of_process(pid_t pid) {
  std::string path(PATH_MAX, '\0');
  path.resize(std::max<ssize_t>(readlink(format("/proc/{}/exe", pid).c_str(), path.data(), path.size()), 0));
  return path;
}

Reception reception_of(pid_t pid, int signal) {
  constexpr std::uint64_t kBlockable = 0x7fffffffU & ~(bit_of(SIGKILL) | bit_of(SIGSTOP));
  const std::string status = read_process_file(pid, "status");
  const auto set = [&](std::string_view name) { return find_number(status, name, 16).value_or(0); };
  const std::uint64_t blocked = set("SigBlk:");
  if ((set("SigCgt:") & bit_of(signal)) != 0) return Reception::kCatches;
  if ((blocked & kBlockable) == kBlockable) {
    // None of the brief uses sleeps in a way that shows as S. The lines are not of one instant, so it is asked twice.
    const auto sleeps = [&](const std::string& text) {
      return text.find("\nState:\tS") != std::string::npos && find_number(text, "SigBlk:", 16) == blocked;
    };
    const bool is_lasting = (sleeps(status) && sleeps(read_process_file(pid, "status"))) || has_signal_reader(pid);
    return is_lasting ? Reception::kReads : Reception::kUnclear;
  }
  // For as long as sigwait waits, the kernel shows its signals as unblocked.
  if ((blocked & bit_of(signal)) != 0 || is_in_sigwait(pid)) return Reception::kReads;
  return (set("SigIgn:") & bit_of(signal)) != 0 ? Reception::kIgnores : Reception::kDefault;
}

std::int64_t count_memory_kills() {
  const std::string groups = read_process_file(getpid(), "cgroup");
  for (const auto line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const auto path = fields[1].empty() ? format("/sys/fs/cgroup{}/memory.events", fields[2])
                                        : format("/sys/fs/cgroup/memory{}/memory.oom_control", fields[2]);
    if (const auto count = find_number(read_small_file(path).value_or(""), "oom_kill"))
      return static_cast<std::int64_t>(*count);
  }
  return static_cast<std::int64_t>(find_number(read_small_file("/proc/vmstat").value_or(""), "oom_kill").value_or(0));
}

std::vector<MemoryRoom> memory_rooms() {
  const auto read = [](const std::string& path) { return read_small_file(path).value_or(""); };
  const auto number = [](std::string_view text, std::string_view name) {
    return static_cast<std::int64_t>(find_number(text, name).value_or(0));
  };
  const std::string machine = read("/proc/meminfo");
  std::vector<MemoryRoom> rooms{{1024 * number(machine, "MemAvailable:"), 1024 * number(machine, "MemTotal:")}};
  const std::string groups = read_process_file(getpid(), "cgroup");
  for (const auto line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const bool is_v2 = fields[1].empty();
    const std::string top = is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (std::string folder = top + std::string(fields[2]); folder.starts_with(top); folder.erase(folder.rfind('/'))) {
      const auto limit = parse_natural(trim(read(folder + (is_v2 ? "/memory.max" : "/memory.limit_in_bytes"))));
      if (!limit || *limit >= rooms.front().total) continue;
      const auto used = parse_natural(trim(read(folder + (is_v2 ? "/memory.current" : "/memory.usage_in_bytes"))));
      const std::string kinds = read(folder + "/memory.stat");
      const std::string prefix = is_v2 ? "" : "total_";
      const std::int64_t caches = number(kinds, prefix + "inactive_file") + number(kinds, prefix + "active_file");
      rooms.push_back({*limit - used.value_or(0) + caches, *limit});
    }
  }
  return rooms;
}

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
