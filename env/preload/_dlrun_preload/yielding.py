"""Has a standby give way to the running ranks, by means that it can take back: nice and SCHED_IDLE are for good."""

from __future__ import annotations

import contextlib
import os
import time

from .agent import read_file

_SCORE = "/proc/self/oom_score_adj"
_SLICE = 0.02
_REST_PER_WORK = 4


def threads() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/task")]


def _set_score(score: bytes) -> None:
    with contextlib.suppress(OSError), open(_SCORE, "wb") as file:
        file.write(score)


def _change_policy(old: int, new: int) -> None:
    for thread in threads():
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(thread) == old:
                os.sched_setscheduler(thread, new, os.sched_param(0))


class Yielding:
    def __init__(self) -> None:
        self._score = read_file(_SCORE)
        self._policy = os.sched_getscheduler(0)
        self._clocks = time.monotonic(), time.thread_time(), self._time_in_queue()
        _set_score(b"1000")
        _change_policy(os.SCHED_OTHER, os.SCHED_BATCH)

    @staticmethod
    def _time_in_queue() -> float:
        try:
            return int(read_file("/proc/self/schedstat").split()[1]) / 1e9
        except OSError:
            return time.monotonic() - time.process_time()

    def rest(self) -> float | None:
        """How long to rest now, if a slice is over. Having had to wait for a CPU shows that others want it."""
        began, worked, queued = self._clocks
        if time.monotonic() - began < _SLICE:
            return None
        work, waiting = max(time.thread_time() - worked, 0), self._time_in_queue() - queued
        rest = min(max(_REST_PER_WORK * work - waiting, 0), 1) if waiting > work / 4 else 0
        self._clocks = time.monotonic() + rest, time.thread_time(), queued + waiting
        return rest

    def end(self) -> None:
        _set_score(self._score)
        _change_policy(os.SCHED_BATCH, self._policy)
