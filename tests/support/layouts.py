"""The shapes that a job can take on one machine, and shell fragments for its ranks."""

import socket
import time
from dataclasses import dataclass, field

import pytest

from support.processes import is_alive


@dataclass(frozen=True)
class Layout:
    flags: list[str]
    hosts: list[str]  # Of each rank.
    env: dict[str, str] = field(default_factory=dict)

    size = property(lambda self: len(self.hosts))
    ranks = property(lambda self: range(self.size))
    last = property(lambda self: self.size - 1)

    def start(self, dlrun, *argv, env=None, **options):
        return dlrun.start("-q", *self.flags, *argv, env=NO_GPUS | self.env | (env or {}), **options)

    def run(self, dlrun, *argv, env=None, **options):
        __tracebackhide__ = True
        return dlrun.run("-q", *self.flags, *argv, env=NO_GPUS | self.env | (env or {}), **options)


NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}

PLAIN = Layout(["-n3"], [socket.gethostname()] * 3)
SIMULATED = Layout(["--simulate", "-N2", "-g2"], ["sim0", "sim0", "sim1", "sim1"])
NAMED = Layout(["-H", "b:1,a:2", "--via", "local"], ["b", "a", "a"])
# n3 speaks through n2 and n1, and n7 through n5.
DEEP = Layout(["-H", "n[1-7]", "--via", "local"], [f"n{number}" for number in range(1, 8)], {"DLRUN_FAN_OUT": "2"})

every_layout = pytest.mark.parametrize(
    "layout", [PLAIN, SIMULATED, NAMED, DEEP], ids=["plain", "simulated", "named", "deep"]
)
flat_and_deep = pytest.mark.parametrize("layout", [PLAIN, DEEP], ids=["plain", "deep"])


def await_file(name):
    """Shell code that waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


# Shell code that leaves an orphan in a session of its own, deaf to all but SIGKILL, which prints "daemon PID".
DAEMON = """(setsid sh -c 'trap "" TERM INT HUP; echo daemon $$; exec sleep 600' &)"""


def printed_pids(job, word, count):
    """Waits for `count` lines such as "daemon 1234"."""
    return [int(pid) for pid in job.wait_for(rf"\b{word} (\d+)\r?$", count=count)]


def survivors(pids):
    return [pid for pid in pids if is_alive(pid)]


def outlast(seconds):
    """Lets one of dlrun's time limits pass twice over, to show that it does not apply."""
    time.sleep(2 * seconds)
