"""Looking at processes through /proc, and waiting."""

import contextlib
import ctypes
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

IN_VM = os.path.exists("/run/dlrun-vm")  # See tests/vm/vm. Code may run tens of times slower there.
TIMEOUT = 180 if IN_VM else 60  # Seconds. It only bounds a failure, so it is long enough for a busy machine.


def wait_until(condition, what="the condition", timeout=TIMEOUT):
    """Returns the first true value of condition(). `what` is text, or a function that gives it, for the failure."""
    __tracebackhide__ = True
    started = asked = time.monotonic()
    while not (value := condition()):
        waited, cost = time.monotonic() - started, time.monotonic() - asked
        if waited > timeout:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        # A condition that runs a program, such as squeue, would otherwise take half a core from what it waits for.
        time.sleep(0.1 if IN_VM else min(0.002 + waited / 10, 0.02 + 10 * cost, 0.3))
        asked = time.monotonic()
    return value


@dataclass(frozen=True)
class Process:
    """A process at one moment. Two snapshots of the same process are equal."""

    pid: int  # As the test sees it.
    host_pid: int = field(compare=False)  # As it sees itself, which differs on a cluster's host.
    parent: int = field(compare=False)
    uid: int = field(compare=False)
    state: str = field(compare=False)  # The letter that ps shows: R, S, T, Z, ...
    name: str = field(compare=False)
    argv: list[str] = field(compare=False)

    @staticmethod
    def find(pid):
        """None when there is no such process."""
        try:
            lines = os.fsdecode(Path(f"/proc/{pid}/status").read_bytes()).split("\n")
            argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
        except (FileNotFoundError, ProcessLookupError):
            return None
        status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        return Process(
            pid=int(pid),
            host_pid=int(status["NSpid"].split()[-1]),
            parent=int(status["PPid"]),
            uid=int(status["Uid"].split()[0]),
            state=status["State"][0],
            name=status["Name"],
            argv=argv,
        )

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __str__(self):
        return f"{self.pid} ({self.state}) {' '.join(self.argv) or self.name}"


def is_alive(pid):
    """False for a zombie too, unlike kill(pid, 0)."""
    process = Process.find(pid)
    return process is not None and process.state not in "ZX"


def _parent_of(pid):
    """Every test calls this for every process on the machine, hence the bare system calls."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 512).rpartition(b")")[2].split(maxsplit=2)[1])
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError):
        return None


def descendant_pids(pid, skip=()):
    """The pids below `pid`, parents first, without the trees of the pids in `skip`."""
    children = {}
    for other in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if other not in skip:
            children.setdefault(_parent_of(other), []).append(other)
    found = children.pop(pid, [])
    for other in found:
        found.extend(children.pop(other, []))
    return found


def living(pids):
    return [process for process in map(Process.find, pids) if process and process.state not in "ZX"]


def descendants(pid, skip=()):
    """The living processes among descendant_pids."""
    return living(descendant_pids(pid, skip))


def adopt_orphans():
    """Makes this process the parent of its descendants' orphans, so that no daemon gets out of sight."""
    pr_set_child_subreaper = 36
    if ctypes.CDLL(None, use_errno=True).prctl(pr_set_child_subreaper, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER)")


def reap_orphans():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
