"""The Python processes that were started together with this one, as by mp.spawn."""

from __future__ import annotations

import os
import re


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def python_parent() -> int | None:
    """None if the parent is dlrun, a shell, or any other program than this Python."""
    parent = os.getppid()
    try:
        return parent if os.path.samefile(f"/proc/{parent}/exe", "/proc/self/exe") else None
    except OSError:
        return None


def count_siblings(parent: int) -> int:
    """The parent's children whose command is this one's but for its numbers. This process is one of them."""

    def command(pid: str) -> bytes:
        return re.sub(rb"\d+", b"", _read(pid, "comm") + _read(pid, "cmdline"))

    def is_child(pid: str) -> bool:
        return _read(pid, "stat").rpartition(b")")[2].split()[1:2] == [b"%d" % parent]

    own = command("self")
    return sum(pid.isdigit() and is_child(pid) and command(pid) == own for pid in os.listdir("/proc"))
