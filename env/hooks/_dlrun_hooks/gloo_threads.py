"""Keeps a script that has finished from aborting as it exits, which would count as a failure and cost a restart.

After a collective, one of Gloo's threads drops the tensors, and needs the interpreter for that. If the interpreter has
begun to shut down by then, it ends the thread, and C++ answers with "terminate called without an active exception".
"""

from __future__ import annotations

import contextlib
import glob
import time

_PAUSE = 0.001
_MOST_PAUSES = 500


def _states() -> list[str]:
    states = []
    for path in glob.glob("/proc/self/task/*/stat"):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            name, _, rest = file.read().rpartition(") ")
            if name.endswith("(pt_gloo_runloop"):
                states.append(rest[0])
    return states


def await_idle() -> None:
    """A thread that waits for the interpreter looks idle too, so they must be seen idle twice, with a pause between."""
    idle = 0
    for _ in range(_MOST_PAUSES):
        states = _states()
        idle = 0 if "R" in states else idle + 1
        if not states or idle == 2:
            return
        time.sleep(_PAUSE)
