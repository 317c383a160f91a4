// A raw call arrives as SIGSYS. The kernel kills a thread that has it blocked, and the program's own handler would
// swallow the call, so what the program asks for that signal is only noted.
#include "write_guard/raw_calls.hpp"

#if defined(__x86_64__)

#include <gnu/libc-version.h>
#include <link.h>
#include <linux/audit.h>
#include <ucontext.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "write_guard/interpose.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/temporaries.hpp"

namespace dlrun::guard {
namespace {

// Older headers lack these.
constexpr long kSetDispatch = 59;
constexpr int kDispatched = 2;
constexpr int kClone3 = 435;

struct Watch {
  long thread;          // After a fork, it is another's.
  volatile bool traps;  // The kernel reads this at each raw call.
  bool wants_signal_blocked;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Watch watch{};
constinit std::atomic<bool> has_taken_signal{};
constinit struct sigaction programs_action {};
constinit ElfW(Addr) libc_code = 0;
constinit std::size_t libc_code_size = 0;

[[gnu::constructor]] void find_libc_code() {
  // Until then libpthread made calls of its own, some with every signal blocked.
  if (strverscmp(gnu_get_libc_version(), "2.34") < 0) return;
  const auto visit = [](dl_phdr_info* library, std::size_t, void*) {
    for (int index = 0; index < library->dlpi_phnum; ++index) {
      const auto& segment = library->dlpi_phdr[index];
      const ElfW(Addr) start = library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_LOAD || reinterpret_cast<ElfW(Addr)>(&gnu_get_libc_version) - start >= segment.p_memsz)
        continue;
      libc_code = start;
      libc_code_size = segment.p_memsz;
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, nullptr);
}

// Says whether the signal was blocked.
bool change_block(int how) {
  const unsigned long signal = 1UL << (SIGSYS - 1);
  unsigned long before = 0;
  kernel(SYS_rt_sigprocmask, how, &signal, &before, sizeof signal);
  return (before & signal) != 0;
}

// `call` takes the set.
template <class Call>
int change_mask(int how, const sigset_t* set, sigset_t* old, Call call) {
  if (!is_thread_watched()) return call(set);
  const bool was_blocked = watch.wants_signal_blocked;
  const bool is_named = set != nullptr && sigismember(set, SIGSYS) == 1;
  sigset_t others{};
  if (set != nullptr) others = *set;
  sigdelset(&others, SIGSYS);
  if (const int result = call(set == nullptr ? nullptr : &others)) return result;
  if (is_named || (set != nullptr && how == SIG_SETMASK)) watch.wants_signal_blocked = is_named && how != SIG_UNBLOCK;
  if (old != nullptr && was_blocked) sigaddset(old, SIGSYS);
  return 0;
}

}  // namespace

DLRUN_WRAP(int, sigprocmask, int how, const sigset_t* set, sigset_t* old) {
  return change_mask(how, set, old, [=](const sigset_t* with) { return next_sigprocmask(how, with, old); });
}

DLRUN_WRAP(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* old) {
  return change_mask(how, set, old, [=](const sigset_t* with) { return next_pthread_sigmask(how, with, old); });
}

DLRUN_WRAP(int, sigaction, int number, const struct sigaction* action, struct sigaction* old) {
  struct sigaction wanted {};
  if (action != nullptr) wanted = *action;
  // Any handler may come to interrupt a watched thread.
  sigdelset(&wanted.sa_mask, SIGSYS);
  if (number != SIGSYS || !has_taken_signal) return next_sigaction(number, action == nullptr ? nullptr : &wanted, old);
  if (old != nullptr) *old = programs_action;
  if (action != nullptr) programs_action = wanted;
  return 0;
}

DLRUN_WRAP(sighandler_t, signal, int number, sighandler_t handler) {
  if (number != SIGSYS || !has_taken_signal) return next_signal(number, handler);
  const sighandler_t old = programs_action.sa_handler;
  programs_action = {};
  programs_action.sa_handler = handler;
  return old;
}

namespace {

void pass_to_program(siginfo_t* details, void* context) {
  const struct sigaction action = programs_action;
  if (action.sa_handler == SIG_IGN) return;
  if (action.sa_handler == SIG_DFL) {
    next_sigaction(SIGSYS, &action, nullptr);
    kernel(SYS_tgkill, kernel(SYS_getpid), kernel(SYS_gettid), SIGSYS);
    return;
  }
  if ((static_cast<unsigned>(action.sa_flags) & SA_RESETHAND) != 0) programs_action = {};
  next_sigprocmask(SIG_BLOCK, &action.sa_mask, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) return action.sa_sigaction(SIGSYS, details, context);
  action.sa_handler(SIGSYS);
}

// These act on the caller's own stack, registers or signals.
bool works_in_handler(const siginfo_t& details) {
  for (const int number : {SYS_clone, kClone3, SYS_fork, SYS_vfork, SYS_rt_sigreturn, SYS_rt_sigprocmask,
                           SYS_rt_sigaction, SYS_sigaltstack, SYS_arch_prctl, SYS_pkey_alloc}) {
    if (details.si_syscall == number) return false;
  }
  return details.si_arch == AUDIT_ARCH_X86_64;
}

// The result, or the error negated.
long make_call(long number, const greg_t* registers) {
  const long words[] = {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
                        registers[REG_R10], registers[REG_R8],  registers[REG_R9]};
  const auto path = [&](int index) { return reinterpret_cast<const char*>(words[index]); };
  const auto whole = [&](int index) { return static_cast<int>(words[index]); };
  const auto guarded = [](auto function, auto... arguments) -> long {
    // Another preloaded library may make the same raw call again.
    watch.traps = false;
    const int result = function(arguments...);
    watch.traps = true;
    return result < 0 ? -errno : result;
  };
  // clang-format off
  switch (number) {
    case SYS_rename:    return guarded(rename, path(0), path(1));
    case SYS_renameat:  return guarded(renameat, whole(0), path(1), whole(2), path(3));
    case SYS_renameat2: return guarded(renameat2, whole(0), path(1), whole(2), path(3), static_cast<unsigned>(words[4]));
    case SYS_link:      return guarded(link, path(0), path(1));
    case SYS_linkat:    return guarded(linkat, whole(0), path(1), whole(2), path(3), whole(4));
    case SYS_unlink:    return guarded(unlink, path(0));
    case SYS_unlinkat:  return guarded(unlinkat, whole(0), path(1), whole(2));
    default:            return kernel(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  }
  // clang-format on
}

void on_signal(int, siginfo_t* details, void* context) {
  if (details->si_code != kDispatched || !is_thread_watched()) return pass_to_program(details, context);
  const int before = errno;
  auto& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (works_in_handler(*details)) {
    machine.gregs[REG_RAX] = make_call(details->si_syscall, machine.gregs);
  } else {
    temporaries::abandon();
    constexpr int kInstructionSize = 2;
    machine.gregs[REG_RIP] -= kInstructionSize;
    machine.gregs[REG_RAX] = details->si_syscall;
  }
  temporaries::end_idle_watch();
  if (watch.thread == 0 && watch.wants_signal_blocked)
    sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, SIGSYS);
  errno = before;
}

}  // namespace

bool watch_this_thread() {
  if (is_thread_watched()) return true;
  // A library between the guard and libc, such as a sanitizer, would wrap the handler in one of its own.
  if (reinterpret_cast<ElfW(Addr)>(next_sigaction.find()) - libc_code >= libc_code_size) return false;
  watch.traps = false;
  if (kernel(SYS_prctl, kSetDispatch, 1L, libc_code, libc_code_size, &watch.traps) != 0) return false;
  struct sigaction action {};
  struct sigaction old {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART;
  next_sigaction(SIGSYS, &action, &old);
  if (old.sa_sigaction != on_signal) programs_action = old;
  has_taken_signal = true;
  watch.wants_signal_blocked = change_block(SIG_UNBLOCK);
  watch.thread = kernel(SYS_gettid);
  watch.traps = true;
  return true;
}

bool is_thread_watched() { return watch.thread != 0 && watch.thread == kernel(SYS_gettid); }

void stop_watching() {
  kernel(SYS_prctl, kSetDispatch, 0L, 0L, 0L, 0L);
  watch.thread = 0;
  if (watch.wants_signal_blocked) change_block(SIG_BLOCK);
}

}  // namespace dlrun::guard

#else

namespace dlrun::guard {

bool watch_this_thread() { return false; }
bool is_thread_watched() { return false; }
void stop_watching() {}

}  // namespace dlrun::guard

#endif
