"""What an import can leave in a process that its forks would lose, or would share where plain ranks have their own."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import stat
import sys
import termios
import time

from . import reads
from .agent import native, read_file

_CUDA_NOT_INITIALISED = 3
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/")
_HARMLESS_MEMORY = (b"ffi", b"dlrun-guard")
_OPENMP_RUNTIMES = (b"/libgomp", b"/libomp", b"/libiomp")
_OPENMP_BINDING = (b"OMP_PROC_BIND", b"OMP_PLACES", b"GOMP_CPU_AFFINITY", b"KMP_AFFINITY")


def open_descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


def standard_streams() -> list[str]:
    paths = [f"/proc/self/fd/{number}" for number in range(3)]
    return [os.readlink(path) if os.path.lexists(path) else "" for path in paths]


def _shared_memory(maps: bytes) -> set[bytes]:
    lines = [line.split(None, 5) for line in maps.splitlines()]
    return {words[-1] for words in lines if words[1] == b"rw-s" and not any(it in words[-1] for it in _HARMLESS_MEMORY)}


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED)
    except (OSError, AttributeError):
        return False


def find_gpu_use() -> str | None:
    if _has_started_cuda():
        return "starts CUDA"
    for number in open_descriptors():
        with contextlib.suppress(OSError):  # Another thread may have closed it.
            if (target := os.readlink(f"/proc/self/fd/{number}")).startswith(_GPU_DEVICES):
                return f"opens the GPU ({target})"
    return None


def binds_openmp() -> bool:
    return any(native.getenv(name) for name in _OPENMP_BINDING)


def has_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _has_lasting_threads() -> bool:
    """A pool that is ready for forks, as OpenBLAS's is, ends its threads before one and starts them again on demand."""
    if not has_threads():
        return False
    process = ctypes.PyDLL(None).fork()  # Python's own fork would warn of the threads.
    if process == 0:
        os._exit(0)
    native.waitpid(process, None, 0)
    for _ in range(100):  # A thread is listed for a moment after it was joined.
        if not has_threads():
            return False
        time.sleep(0.002)
    return True


def has_children() -> bool:
    try:
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None  # Not one that has ended.
    except ChildProcessError:
        return False


def _remove_temporary_folders() -> bool:
    """Whether there were any."""
    finalisers = getattr(getattr(sys.modules.get("weakref"), "finalize", None), "_registry", {})
    removers = [
        it for it, entry in finalisers.items() if "TemporaryDirectory" in getattr(entry.func, "__qualname__", "")
    ]
    for remove in removers:
        remove()
    return bool(removers)


class Hazards:
    """Make it before the imports."""

    def __init__(self) -> None:
        self._descriptors = open_descriptors()
        self._memory = _shared_memory(read_file("/proc/self/maps"))
        self._cpus = os.sched_getaffinity(0)
        self._binds_openmp = binds_openmp()
        self._files_being_read: list[int] = []
        bait, feeder = os.pipe()
        os.write(feeder, b"\n")
        os.dup2(bait, 0)
        os.close(bait)
        os.close(feeder)
        self._streams = standard_streams()

    def find(self) -> str | None:
        """Completes the sentence "its import ..."."""
        maps = read_file("/proc/self/maps")
        has_openmp = any(name in maps for name in _OPENMP_RUNTIMES)
        if os.sched_getaffinity(0) != self._cpus or (self._binds_openmp and has_openmp):
            reads.note(reads.CPUS, "")
        if has_openmp:  # It walks environ itself.
            reads.note("OMP_NUM_THREADS", "")
        if standard_streams() != self._streams:  # Each rank's own would take their place.
            return "redirects or closes stdin, stdout or stderr"
        if fcntl.ioctl(0, termios.FIONREAD, bytes(4)) == bytes(4):
            return "reads stdin"
        if any(signal.getitimer(it)[0] for it in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)):
            return "sets a timer"
        if _remove_temporary_folders():
            return "makes a temporary folder, which the first rank to exit would remove"
        return self.find_lasting()

    def find_lasting(self) -> str | None:
        """Those that also show that a rank has gone too far to begin again."""
        maps = read_file("/proc/self/maps")
        if use := find_gpu_use():
            return use
        if _has_lasting_threads():
            return "starts a thread"
        if has_children():
            return "starts a process"
        if b"/libdlrun.so" in maps:
            return "loads libdlrun, which would take each rank for a rank's child"
        if _shared_memory(maps) - self._memory:
            return "maps shared memory"
        return self._check_descriptors()

    def _check_descriptors(self) -> str | None:
        self._files_being_read = []
        for number in sorted(open_descriptors() - self._descriptors):
            target = os.readlink(f"/proc/self/fd/{number}")
            mode, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
            if stat.S_ISREG(mode) and flags & os.O_ACCMODE == os.O_RDONLY:
                self._files_being_read.append(number)
            elif not (stat.S_ISCHR(mode) or stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and flags & os.O_APPEND)):
                return f"keeps {target} open"
        return None

    def enter_rank(self) -> None:
        """Forks share their position in an open file, so each opens it again."""
        self._descriptors = open_descriptors()
        for number in self._files_being_read:
            own = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
            os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, number, os.get_inheritable(number))
            os.close(own)
