"""Under --wrap, leaves the program's exit status in a file, since some profilers exit with 0 whatever it was.

The file is empty while the program runs, and then has the status as its one byte.
"""

import atexit
import contextlib
import os
from typing import Any, Callable

from .patching import wrap

_path = os.environ["DLRUN_STATUS_FILE"]
_pid = os.environ.setdefault("DLRUN_STATUS_PID", str(os.getpid()))  # The first Python's, also after an exec.


def _write(status: bytes) -> None:
    if str(os.getpid()) == _pid:
        with contextlib.suppress(OSError), open(_path, "wb") as file:
            file.write(status)


@wrap(os, "_exit")
def _exit(leave: Callable[[int], Any], status: int) -> None:
    _write(bytes([status % 256]))
    leave(status)


_write(b"")
atexit.register(_write, b"\0")  # Python does not tell its status, so libdlrun-hooks.so corrects this.
