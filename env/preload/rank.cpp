// What a rank that was started ahead needs of the kernel, and Python has no call for.

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstring>

#pragma GCC visibility push(default)
extern "C" {

void dlrun_die_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

// conda's Pythons lack os.memfd_create.
int dlrun_make_memory_file() { return memfd_create("dlrun-standby", MFD_CLOEXEC); }

// Any thread may call it, and so Python's own functions will not do.
void dlrun_prepare_for_exec() {
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dlrun_die_with_parent();
}

// As Affinity::apply does for a rank that starts plainly.
void dlrun_prefer_memory_node(unsigned node) {
  constexpr unsigned kWordBits = sizeof(unsigned long) * CHAR_BIT;
  constexpr unsigned kMostNodes = 1024;
  std::array<unsigned long, kMostNodes / kWordBits> nodes{};
  int policy = MPOL_DEFAULT;
  if (node >= kMostNodes || syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0) return;
  nodes[node / kWordBits] = 1UL << (node % kWordBits);
  if (policy == MPOL_DEFAULT) syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMostNodes + 1);
}

// Makes /proc, and so ps, show these arguments and variables. `status` has the numbers of /proc/self/stat, indexed as
// in proc(5). A kernel without CONFIG_CHECKPOINT_RESTORE refuses, and goes on showing the fork server's.
void dlrun_show_as(const char* text, std::size_t argument_bytes, std::size_t all_bytes, const std::uint64_t* status) {
  void* copy = mmap(nullptr, all_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  std::memcpy(copy, text, all_bytes);
  const auto start = reinterpret_cast<std::uintptr_t>(copy);
  const prctl_mm_map map{.start_code = status[26],
                         .end_code = status[27],
                         .start_data = status[45],
                         .end_data = status[46],
                         .start_brk = status[47],
                         .brk = static_cast<std::uint64_t>(syscall(SYS_brk, 0)),
                         .start_stack = status[28],
                         .arg_start = start,
                         .arg_end = start + argument_bytes,
                         .env_start = start + argument_bytes,
                         .env_end = start + all_bytes,
                         .exe_fd = UINT32_MAX};
  if (prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0UL) != 0) munmap(copy, all_bytes);
}
}
#pragma GCC visibility pop
