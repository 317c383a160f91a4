// Saves its rank to out/model as Rust's tempfile crate does: it opens a temporary through libc, and renames it without.
// Each argument is a further circumstance.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

static long raw(long number, long first, const void* second, long third, const void* fourth, long fifth) {
#if defined(__x86_64__)
  register const void* r10 __asm__("r10") = fourth;
  register long r8 __asm__("r8") = fifth;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8)
                   : "rcx", "r11", "memory");
  return number;
#else
  const long result = syscall(number, first, second, third, fourth, fifth);
  return result < 0 ? -errno : result;
#endif
}

static char** arguments;

static int has(const char* word) {
  for (char** it = arguments; *it != NULL; ++it) {
    if (strcmp(*it, word) == 0) return 1;
  }
  return 0;
}

// As before Linux 5.11.
static void refuse_dispatch(void) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static volatile sig_atomic_t signals_handled;

static void on_signal(int number) {
  if (number == SIGSYS || raw(SYS_getpid, 0, 0, 0, 0, 0) == getpid()) ++signals_handled;
}

static void handle_signals(void) {
  struct sigaction action = {.sa_handler = on_signal};
  sigfillset(&action.sa_mask);
  CHECK(sigaction(SIGSYS, &action, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
}

static void block_signals(void) {
  sigset_t all;
  sigfillset(&all);
  CHECK(pthread_sigmask(SIG_SETMASK, &all, NULL) == 0);
}

static void check_signals(void) {
  sigset_t blocked;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0);
  CHECK(sigismember(&blocked, SIGSYS) == (has("blocked-before") || has("blocked-during")));
  if (!has("handled-before") && !has("handled-during") && !has("signal-during")) return;
  signals_handled = 0;
  CHECK(raise(SIGSYS) == 0 && raise(SIGUSR1) == 0 && signals_handled == 2);
}

static void* do_nothing(void* nothing) { return nothing; }

static void have_children(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
  int status = 1;
  CHECK(posix_spawnp(NULL, "true", NULL, NULL, arguments, environ) == 0 && wait(&status) > 0 && status == 0);
  if (fork() == 0) _exit(raw(SYS_getpid, 0, 0, 0, 0, 0) != getpid());
  CHECK(wait(&status) > 0 && status == 0);
}

static void put_in_place(const char* temporary) {
  if (has("libc")) {
    CHECK(rename(temporary, "out/model") == 0);
  } else if (has("link")) {
    unlink("out/model");
    CHECK(raw(SYS_linkat, AT_FDCWD, temporary, AT_FDCWD, "out/model", 0) == 0);
    CHECK(raw(SYS_unlinkat, AT_FDCWD, temporary, 0, 0, 0) == 0);
  } else {
    CHECK(raw(SYS_renameat2, AT_FDCWD, temporary, AT_FDCWD, "out/model", 0) == 0);
  }
}

int main(int count, char** words) {
  arguments = words + (count > 0);
  const char* rank = getenv("RANK");
  char temporary[32];
  snprintf(temporary, sizeof temporary, "out/.tmpRank0%s", rank);
  if (has("old-kernel")) refuse_dispatch();
  if (has("blocked-before")) block_signals();
  if (has("handled-before")) handle_signals();
  mkdir("out", 0777);

  const int file = open(temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (has("blocked-during")) block_signals();
  if (has("handled-during")) handle_signals();
  if (has("signal-during")) CHECK(signal(SIGSYS, on_signal) == SIG_DFL && signal(SIGUSR1, on_signal) == SIG_DFL);
  if (has("children")) have_children();
  if (has("raw-mask")) CHECK(raw(SYS_rt_sigprocmask, SIG_BLOCK, &(long){0}, 0, (void*)8, 0) == 0);
  if (has("killed")) raise(SIGSYS);
  CHECK(raw(SYS_write, file, rank, 1, 0, 0) == 1 && raw(SYS_write, -1, rank, 1, 0, 0) == -EBADF);
  check_signals();
  if (has("closed")) close(file);
  put_in_place(temporary);
  if (!has("closed")) close(file);

  check_signals();
  CHECK(access(temporary, F_OK) != 0);
  // A thread that was still watched would die of this.
  const long all = -1;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
  CHECK(raw(SYS_getpid, 0, 0, 0, 0, 0) == getpid());
  char saved = 0;
  CHECK(read(open("out/model", O_RDONLY), &saved, 1) == 1 && saved == *rank);
  return 0;
}
