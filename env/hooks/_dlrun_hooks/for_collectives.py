"""Tells the agent how this rank's collectives go. A thread does it, so the script's calls are not touched.

The thread cannot run while another holds the interpreter, or the process is stopped. dlrun takes that silence as
evidence too.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from .agent import Connection, not_covered, warn
from .flight_recorder import Entry, Kind, Recorder, find_recorders
from .optimizer_steps import count_steps, most_steps
from .patching import wrap

_REPORT_INTERVAL = 0.5
_SAMPLE_INTERVALS = {"coarsely": 0.25, "finely": 0.025}  # The head chooses; see diagnosis/stragglers.hpp.
_LONGEST_WAIT_AT_EXIT = 2
_GOLDEN_RATIO = 0.618034
_MOST_CALLS_IN_JOB = 200_000  # In all ranks' records together.
_FEWEST_CALLS = 16
_RELAXED_CAPTURE_MODE = 2
_BUFFER_SIZES = ("TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE")


def install(module: Any) -> None:
    if not any(name in os.environ for name in _BUFFER_SIZES):  # Later releases record by default.
        release = tuple(map(int, sys.modules["torch.version"].__version__.split(".")[:2]))
        os.putenv(_BUFFER_SIZES[release >= (2, 8)], "2000")
    watcher = _Watcher(module)

    @wrap(module, "_update_default_pg")
    def update_default_group(update: Callable[[Any], None], group: Any) -> None:
        update(group)
        watcher.on_default_group(group)


class _Watcher:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._recorders: list[Recorder] = []
        self._lock = _thread.allocate_lock()
        self._agent: Connection | None = None
        self._pid = os.getpid()
        self._main_thread = 0
        self._interval = _SAMPLE_INTERVALS["coarsely"]
        # Group names begin anew with each default group. These are the times at which one was made or destroyed.
        self._generations: list[int] = []
        self._members: dict[tuple[int, str], str] = {}
        self._dumped: tuple[int, list[tuple[Recorder, Entry]]] = (-1, [])

    def on_default_group(self, group: Any) -> None:
        self._generations.append(time.time_ns())
        if group is None or self._agent is not None:
            return
        self._recorders = find_recorders(sys.modules["torch._C._distributed_c10d"])
        if not self._recorders:
            if group.size() > 1:
                warn("this PyTorch has no flight recorder, so dlrun cannot watch its collectives for hangs")
            return
        agent = Connection()
        # Ranks are named by dlrun's numbers, so a group that a rank has started for itself is not watched.
        if group.size() == 1 or (group.rank(), group.size()) != (agent.rank, agent.world_size):
            return agent.close()
        self._agent, self._pid, self._main_thread = agent, os.getpid(), _thread.get_ident()
        agent.tell("counts", *[0] * 7)  # The agent asks only ranks that it has heard from for their records.
        count_steps()
        atexit.register(self._leave)
        _thread.start_new_thread(self._run, (agent,))

    def _leave(self) -> None:
        if os.getpid() != self._pid or self._agent is None:
            return
        # It is kept for good: the thread must not be inside PyTorch when the interpreter ends it.
        has_lock = self._lock.acquire(timeout=_LONGEST_WAIT_AT_EXIT)
        if has_lock and isinstance(getattr(sys, "last_value", None), RuntimeError):  # As all errors of collectives are.
            try:
                self._send_record(self._agent)
                self._agent.finish()  # Or a look would wait for a newer record for as long as Python takes to exit.
            except Exception as error:
                not_covered("collectives", error)

    def _run(self, agent: Connection) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._watch(agent)
        except Exception as error:
            agent.tell("uncounted")
            not_covered("collectives", error)

    def _watch(self, agent: Connection) -> None:
        news = select.poll()
        news.register(agent.fileno(), select.POLLIN)
        used: list[Recorder] = []
        last_total, waited = -1, 0.0
        began = moved = reported = time.monotonic()
        while True:
            order = agent.receive() if news.poll(1000 * _time_to_next_sample(self._interval)) else None
            if order == []:
                return
            if order and order[0] == "sample":
                self._interval = _SAMPLE_INTERVALS[order[1]]
                continue
            with self._lock:
                now = time.monotonic()
                is_due = order is not None or now - reported >= _REPORT_INTERVAL
                states = [(recorder, recorder.status()) for recorder in (self._recorders if is_due else used)]
                total = sum(status.total for _, status in states)
                if total != last_total:
                    last_total, moved = total, now
                if not order and any(it.is_running and (of.is_on_gpu or self._is_in_wait()) for of, it in states):
                    waited += self._interval
                if is_due:
                    reported, used = now, [recorder for recorder, status in states if status.total]
                    self._note_members()
                    times = (int(1000 * span) for span in (now - moved, waited, now - began))
                    is_pending = any(status.is_pending for _, status in states)
                    calls = sum(status.calls for _, status in states)
                    agent.tell("counts", total, int(is_pending), *times, calls, most_steps())
                if order:
                    self._send_record(agent)

    def _is_in_wait(self) -> bool:
        """Gloo's threads may finish out of order, and its status then shows a call as pending until the next."""
        frame = sys._current_frames().get(self._main_thread)
        if frame is None:
            return False
        code = frame.f_code
        return "wait" in code.co_names or "/torch/distributed/" in code.co_filename or "backward" in code.co_name

    def _note_members(self) -> None:
        generation, world = len(self._generations), self._module._world
        for group, name in list(world.pg_names.items()):
            if (generation, name) not in self._members and group in world.pg_group_ranks:
                self._members[generation, name] = _as_ranges(list(world.pg_group_ranks.get(group, ())))

    def _entries(self) -> list[tuple[Recorder, Entry]]:
        totals = {recorder: recorder.status().total for recorder in self._recorders}
        if sum(totals.values()) != self._dumped[0]:
            used = [recorder for recorder, total in totals.items() if total]
            if any(recorder.backend == "nccl" for recorder in used):
                _prepare_for_event_queries()
            entries = [(recorder, entry) for recorder in used for entry in recorder.entries()]
            self._dumped = sum(totals.values()), sorted(entries, key=lambda it: it[1].time_ns)
        return self._dumped[1]

    def _send_record(self, agent: Connection) -> None:
        self._note_members()
        entries = self._entries()
        first_kept = len(entries) - max(_FEWEST_CALLS, _MOST_CALLS_IN_JOB // agent.world_size)
        groups: dict[tuple[int, str, Recorder], list[Entry]] = {}
        kept, waiting = [], set()
        for index, (recorder, entry) in enumerate(entries):
            key = (sum(made <= entry.time_ns for made in self._generations), entry.group, recorder)
            groups.setdefault(key, []).append(entry)
            if index >= first_kept or not (entry.is_done or key in waiting):
                kept.append((key, entry))
            if not entry.is_done:
                waiting.add(key)

        for (generation, name, recorder), own in groups.items():
            label = {"default_pg": "default", "undefined": name, "": name}.get(own[0].description, own[0].description)
            facts = (max(it.sequence for it in own), generation, recorder.is_on_gpu, any(it.is_threaded for it in own))
            members = self._members.get((generation, name), "")
            agent.tell("group", f"{generation}/{name}/{recorder.backend}", label, members, *map(int, facts))
        numbers = {key: number for number, key in enumerate(groups)}
        kinds: dict[tuple[int, Kind], int] = {}
        calls = [
            f"{kinds.setdefault((numbers[key], entry.kind), len(kinds))} {entry.sequence} {int(entry.is_done)}"
            for key, entry in kept
        ]
        for group, kind in kinds:
            agent.tell("kind", group, *("" if field is None else field for field in kind))
        timed = next((entry for _, entry in kept if not entry.is_done), kept[-1][1] if kept else None)
        times = (max(0, time.time_ns() - timed.time_ns) // 1_000_000, timed.timeout_ms) if timed else (0, 0)
        agent.tell("record", self._dumped[0], len(self._generations), *times, self._exception(), ",".join(calls))

    def _exception(self) -> str:
        by_thread: dict[int, Any] = getattr(sys, "_current_exceptions", dict)()  # From Python 3.10.
        handled = by_thread.get(self._main_thread)
        error = handled[1] if isinstance(handled, tuple) else handled
        return "" if error is None else traceback.format_exception_only(type(error), error)[-1].strip()[:300]


def _time_to_next_sample(interval: float) -> float:
    """Each interval of the clock has one, at a place that varies, so that samples do not keep step with the training.

    Ranks whose clocks agree thus sample together. That delays the job only once, and makes their shares comparable.
    """
    number, place = divmod(time.time() / interval, 1)
    first, second = (later + (number + later) * _GOLDEN_RATIO % 1 - place for later in (0, 1))
    return interval * (first if first > 0 else second)


def _as_ranges(ranks: list[int]) -> str:
    """In the group's own order: "FIRST COUNT STEP,..."."""
    ranges: list[list[int]] = []
    for rank in ranks:
        if ranges and ranges[-1][1] == 1:
            ranges[-1][1:] = 2, rank - ranges[-1][0]
        elif ranges and rank == ranges[-1][0] + ranges[-1][1] * ranges[-1][2]:
            ranges[-1][1] += 1
        else:
            ranges.append([rank, 1, 1])
    return ",".join(f"{first} {count} {step}" for first, count, step in ranges)


def _prepare_for_event_queries() -> None:
    """That recorder asks CUDA about its events, which must neither spoil a graph's capture nor open another GPU."""
    torch: Any = sys.modules["torch"]
    opened = [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]
    if opened:
        torch.cuda.set_device(opened[-1])
        mode = ctypes.c_int(_RELAXED_CAPTURE_MODE)
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
