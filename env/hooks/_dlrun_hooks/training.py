"""One call that trains, such as Trainer.train: where it resumes, how far it has come, and where it stops."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import linecache
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from .agent import Connection, tell, warn
from .exceptions import describe, is_scripts_own
from .groups import alone, default_group
from .loads import earlier_than, repair
from .stage import Stage
from .transfer import Transfer

_TIME_STAMP = re.compile(r"[0-9](?:[-_:.T /]?[0-9]){5,}")
_LOADER = re.compile(r"(^|_)(load|restore|resume)(_|$)")
_TIME_FOR_SIGNAL = 5
_catching: list[Training] = []


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _lasting_part(text: str) -> str:
    """A folder that is named after the time has another name in each attempt, and so may the copy of --sync."""
    if copy := os.environ.get("DLRUN_SYNC_TOP"):
        name = os.path.splitext(os.path.basename(copy))[0]
        text = text.replace(os.path.realpath(copy), name).replace(copy, name)
    return _TIME_STAMP.sub("", text)


def _is_label(value: object) -> bool:
    """Such as the number of a fold, or the name of a language."""
    if type(value) is str:
        return len(value) <= 40 and "/" not in value
    return type(value) is int and 0 <= value < 1000


def _describe_call(directory: str, settings: Sequence[object], hints: Sequence[object]) -> tuple[str, str]:
    """What must be the same if this call is to be an earlier attempt's, and what tells such calls apart.

    The first holds no line number, since a script may be corrected between two runs.
    """
    frames = [it for it in traceback.walk_stack(sys._getframe()) if is_scripts_own(it[0].f_code.co_filename)]
    calls = [
        (frame.f_code.co_name, linecache.getline(frame.f_code.co_filename, line).strip()) for frame, line in frames
    ]
    labels = [
        (name, _TIME_STAMP.sub("", str(value)))
        for frame, _ in frames
        for name, value in list(frame.f_locals.items())
        if _is_label(value) and not re.search("attempt|restart|resume|pid|host|^__", str(name), re.IGNORECASE)
    ]
    identity = _digest(calls, _lasting_part(os.path.abspath(directory)), settings)
    return identity, _digest([line for _, line in frames], labels, _lasting_part(" ".join(sys.argv)), hints)


def may_have_been_brought() -> bool:
    """Whether --sync may have given this node checkpoints after the script or its framework has searched for one."""
    if "DLRUN_SYNC_TOP" not in os.environ:
        return False
    from .exchange import may_have_brought

    return may_have_brought()


def stamp_of(file: str) -> str:
    """Tells this file from another that has had its name. Empty if there is none."""
    try:
        with open(file, "rb") as opened:  # So NFS asks the server.
            status = os.fstat(opened.fileno())
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


class Training:
    """Make it in every process of the default group, before anything is loaded, and train within `with`.

    `directory` is where the script has asked for its checkpoints. Calls with other `settings` are other calls, and
    `hints` may differ without that. `given` is the checkpoint that the script has named. `stamp` takes a checkpoint's
    path, and gives the `stamp_of` the file that shows it to be there. `is_alone` says that the framework trains in this
    process only, whatever groups the script has.
    """

    def __init__(
        self,
        *,
        directory: str,
        settings: Sequence[object],
        hints: Sequence[object],
        given: str | None,
        stamp: Callable[[str], str],
        is_alone: bool = False,
    ) -> None:
        self._agent = Connection()
        self._group = alone() if is_alone else default_group(self._agent)
        self._stamp = stamp
        self._ticks = 0
        self._first_step: int | None = None
        self._last_tick: int | None = None  # At which all members save and stop.
        self._is_signalled = False
        self._displaced: Any = None
        self._has_loaded = False
        has_other_nodes = self._group.name == "job" and os.environ.get("LOCAL_WORLD_SIZE") != str(self._group.size)
        self._transfer = Transfer() if has_other_nodes else None

        given = self.agree_on(given)
        path = os.path.realpath(given) if given else ""
        earlier = earlier_than(path) if given and self._group.member == 0 else []
        answer = self._agent.ask("train", *self._group, *_describe_call(directory, settings, hints), path, *earlier)
        self._call, has_finished, result, *offers = answer or ["", "0", ""]
        offers[::2] = map(self._in_first_home, offers[::2])
        stamps = list(zip(offers[::2], offers[1::2]))
        is_there = [self._is_there(*offer) for offer in stamps]
        fetchable = self._exchange_offer(dict(zip(stamps, is_there)), path)
        chosen = ""
        if offers:
            verdicts = [found or offer in fetchable for (offer, _), found in zip(stamps, is_there)]
            chosen = self._in_first_home("".join(self._agent.ask("usable", "".join(str(int(it)) for it in verdicts))))
        self.resume_from = given if not chosen or chosen == path else chosen
        self._directory = directory
        wanted = chosen if offers else "".join(fetchable)
        self._must_fetch = wanted in fetchable
        if self._must_fetch:
            self.resume_from = wanted
        self.is_repeated = bool(chosen) or self._agent.attempt > 0  # The job has probably been here before.
        self.is_own = any(offers[at] == chosen and offers[at + 1] for at in range(0, len(offers), 2))  # By its stamp.
        self.had_finished = self.is_own and has_finished == "1"
        self.earlier_result: dict[str, Any] = json.loads(result) if self.is_own and result else {}
        if self.resume_from:
            repair(self.resume_from)

    @functools.cached_property
    def load_from(self) -> str | None:
        """Where this process can read `resume_from`. If this raises, it must not train: the others have resumed."""
        if not (self._transfer and self.resume_from and self._must_fetch):
            return self.resume_from
        warn(f"not every node has '{self.resume_from}', so it is copied from rank 0's for the load")
        return self._transfer.fetch(self.resume_from, self._directory)

    def agree_on(self, found: str | None) -> str | None:
        """Call in every member with the checkpoint that it has found. Under --sync their disks may differ."""
        if may_have_been_brought() and self._transfer:
            return self._transfer.agree_on(found, self._group, self._stamp)
        return found

    def _in_first_home(self, path: str) -> str:
        """Under --sync, rank 0 may have saved it on a node that has its copies elsewhere."""
        copy = os.environ.get("DLRUN_SYNC_TOP", "")
        at = path.find(f"/{os.path.splitext(os.path.basename(copy))[0]}") if copy else -1
        if at < 0 or os.path.exists(path):
            return path
        if self._transfer and self._group.member != 0:
            return next((it for it in self._transfer.offered().paths if it.endswith(path[at:])), path)
        return os.path.realpath(os.path.dirname(copy)) + path[at:]

    def _exchange_offer(self, offers: dict[tuple[str, str], bool], given: str) -> list[str]:
        """Returns the checkpoints that this node lacks and rank 0's has. `offers` tell which ones it has itself."""
        if self._transfer is None:
            return []
        present = [path for (path, _), is_there in offers.items() if is_there]
        has_given = bool(given) and self._is_there(given, "")
        if self._group.member == 0:
            host = self._agent.first_host()
            self._transfer.offer(present + [given] * has_given, given if has_given else "", host)
            return []
        if offers:
            has_first = next(iter(offers.values()))
            return [] if has_first else [path for path in self._transfer.offered().paths if path not in present]
        # In a first attempt, a rank whose script has found nothing waits for no other.
        if has_given or not (given or self._agent.attempt > 0):
            return []
        theirs = self._transfer.offered().given
        return [theirs] if theirs else []

    def _is_there(self, path: str, stamp: str) -> bool:
        repair(path)
        found = self._stamp(path)
        # Where each node has its own copy, only the first one's stamp is known.
        return bool(found) and (found == stamp or not stamp or self._group.member != 0)

    def __enter__(self) -> Training:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        in_loader = any(_LOADER.search(frame.f_code.co_name) for frame, _ in traceback.walk_tb(trace))
        if error is None:
            self._agent.tell("trained", self._call)
        elif isinstance(error, Exception) and self.resume_from and not self._has_loaded and in_loader:
            tell("resume_failed", os.path.realpath(self.resume_from), describe(error))
        elif isinstance(error, Exception) and self._is_signalled:  # The signal will keep Python from showing it.
            traceback.print_exception(type(error), error, trace)
        self._agent.close()
        if self._transfer:
            self._transfer.close()
        self.pass_signal_on()

    def note_loaded(self) -> None:
        """Call before the first step."""
        if not self._has_loaded and self.resume_from and self._group.member == 0:
            self._agent.tell("loaded", os.path.realpath(self.resume_from), 0)
        if not self._has_loaded:
            self._agent.tell("training", "framework")
        self._has_loaded = True

    def note_result(self, /, **result: object) -> None:
        """Numbers that the script may read after the call. If it is made again, it may have no step left to take."""
        if self._group.member == 0:
            self._agent.tell("result", self._call, json.dumps(result))

    def note_save(self, stage: Stage, step: int) -> None:
        """Call before the rename, as an older checkpoint may be pruned before dlrun could hear of this one."""
        with Connection() as agent:
            agent.ask("resumable", self._call, stage.target, step, self._stamp(stage.path))

    def catch_stop(self, instead_of: object = signal.SIG_DFL) -> None:
        """From now on SIGTERM waits for `must_stop`, unless the script has a handler of its own."""
        is_possible = self._agent.is_open and threading.current_thread() is threading.main_thread()
        if is_possible and self._displaced is None and signal.getsignal(signal.SIGTERM) is instead_of:
            self._displaced = instead_of
            _catching.append(self)
            signal.signal(signal.SIGTERM, self._on_signal)
            signal.siginterrupt(signal.SIGTERM, False)

    def _on_signal(self, *_: object) -> None:
        # A handler that the script has set since may call the one before it.
        self._is_signalled |= self._catches()

    def _catches(self) -> bool:
        return self._displaced is not None and signal.getsignal(signal.SIGTERM) == self._on_signal

    def must_stop(self, step: int) -> bool:
        """Call wherever a save is possible, equally often in every member. Then save, and call `pass_signal_on`.

        It tells the agent before it looks for news, and the agent does the reverse. So the agent knows the latest
        tick at which this process will notice, without a collective in each step.
        """
        self._ticks += 1
        if self._first_step is None:
            self._first_step = step
        elif self._transfer and step > self._first_step:  # Every rank has taken part in a step, and so has loaded.
            self._transfer.close()
        state = "" if not self._catches() else "signalled" if self._is_signalled else "catches"
        self._agent.tell("step", self._ticks, step, state)
        if self._last_tick is None and (state == "signalled" or self._agent.has_news()):
            self._agent.receive()  # "hold"
            self._last_tick = int("".join(self._agent.receive()) or 0)
        if self._last_tick == 0:  # The members cannot agree.
            self.pass_signal_on()
        return self._ticks == self._last_tick

    def pass_signal_on(self) -> None:
        """Lets SIGTERM have the effect that it would have had."""
        self._release()
        if self._is_signalled:
            self._is_signalled = False
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            signal.raise_signal(signal.SIGTERM)

    def drop_signal(self) -> None:
        """For a framework that has its own way to end after SIGTERM.

        A member that has not had the signal lets those that have end first, or it would get the blame.
        """
        deadline = time.monotonic() + _TIME_FOR_SIGNAL
        while not self._is_signalled and time.monotonic() < deadline:
            time.sleep(0.01)
        self._is_signalled = False

    def _release(self) -> None:
        if self._catches():
            signal.signal(signal.SIGTERM, self._displaced)
        if self in _catching:
            _catching.remove(self)


def _release_in_child() -> None:
    """Or Pool.terminate would wait for ever."""
    for training in _catching[::-1]:
        training._is_signalled = False
        training._release()


os.register_at_fork(after_in_child=_release_in_child)
