#pragma once

// System calls for a child that has not reached exec. It may share its parent's memory, errno included, so these return
// a failure as a negative error number and leave errno alone.

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace dlrun {

using SystemCallArguments = std::array<long, 5>;

#if defined(__x86_64__) && defined(__LP64__)

inline constexpr bool kSystemCallSparesErrno = true;

inline long enter_kernel(long number, const SystemCallArguments& words) {
  asm volatile("mov %4, %%r10; mov %5, %%r8; syscall"
               : "+a"(number)
               : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(words[3]), "r"(words[4])
               : "rcx", "r8", "r10", "r11", "memory");
  return number;
}

#else

inline constexpr bool kSystemCallSparesErrno = false;

inline long enter_kernel(long number, const SystemCallArguments& words) {
  const long result = syscall(number, words[0], words[1], words[2], words[3], words[4]);
  return result < 0 ? -errno : result;
}

#endif

template <typename... Arguments>
long system_call(long number, Arguments... arguments) {
  return enter_kernel(number, {(long)arguments...});  // Integers and pointers alike.
}

}  // namespace dlrun
