// Watches one thread for system calls that it makes without libc, by the kernel's syscall user dispatch. Those that
// rename, link or remove go to the guard's wrappers. A child inherits no watch, and exec ends it.
#pragma once

namespace dlrun::guard {

// False unless this is x86-64, with Linux 5.11 and glibc 2.34 or later.
bool watch_this_thread();
bool is_thread_watched();
void stop_watching();

}  // namespace dlrun::guard
