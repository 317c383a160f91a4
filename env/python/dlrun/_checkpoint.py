"""The handle of a checkpoint that is being saved."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ._backend import Save
from ._errors import UsageError, describe, say
from ._process import at_exit
from ._values import Metrics, check_metrics, check_timeout

if TYPE_CHECKING:
    from concurrent.futures import Future

# Seconds for which a script that has crashed waits for its last commits. Other ranks may be waiting for it instead.
_RIVAL_TIMEOUT_AFTER_CRASH = 10

_handles: weakref.WeakSet[Checkpoint] = weakref.WeakSet()
_committers: dict[threading.Thread, int] = {}  # Each with its step.


class _Pending(Protocol):
    def result(self) -> object: ...


class Checkpoint:
    """This rank's part in a checkpoint, from Job.begin_checkpoint.

    End it, from any thread, with one of commit, commit_after and abort. One that is dropped is aborted.
    """

    def __init__(
        self, step: int, directory: Path, save: Save, metrics: dict[str, float], timeout: float | None
    ) -> None:
        self._step = step
        self._directory = directory
        self._metrics = metrics
        self._timeout = timeout
        self._pid = os.getpid()
        self._open = [save]  # pop is atomic, so only one thread can end it.
        _handles.add(self)

    @property
    def step(self) -> int:
        return self._step

    @property
    def directory(self) -> Path:
        """Where to write. It exists, is new, and is the same on every rank."""
        return self._directory

    def commit(self, metrics: Metrics | None = None, *, timeout: float | None = None) -> None:
        """Votes that this rank's files are written, and waits until the checkpoint is committed and visible here.

        `metrics` adds to those given at the start. `timeout` replaces the one given there.
        """
        terms = self._terms(metrics, timeout)
        self._take().commit_save(*terms)

    def commit_after(
        self, future: _Pending, metrics: Metrics | None = None, *, timeout: float | None = None
    ) -> Future[None]:
        """Returns at once. A thread commits when `future.result()` returns, or aborts if that raises.

        The returned future has the outcome, and a failure is also printed. The script waits for it before it exits.
        """
        from concurrent.futures import Future  # It loads logging, which is slow.

        if not callable(getattr(future, "result", None)):
            raise UsageError(f"commit_after needs a future with a result() method, not {future!r}")
        terms = self._terms(metrics, timeout)
        outcome: Future[None] = Future()
        outcome.set_running_or_notify_cancel()
        save = self._take()

        def finish() -> None:
            try:
                try:
                    future.result()
                except BaseException as error:
                    save.abort(describe(error))
                    raise
                save.commit_save(*terms)
            except BaseException as error:
                say(f"the checkpoint of step {self._step} was not committed: {describe(error)}")
                outcome.set_exception(error)
            else:
                outcome.set_result(None)
            finally:
                _committers.pop(thread, None)

        thread = threading.Thread(target=finish, name=f"dlrun-commit-{self._step}", daemon=True)
        _committers[thread] = self._step
        try:
            thread.start()
        except RuntimeError:  # No thread is to be had, as while Python shuts down.
            finish()
        return outcome

    def abort(self, reason: str = "no reason was given") -> None:
        """Gives the checkpoint up; the other ranks' commits fail with `reason`. If it has ended, this does nothing."""
        try:
            save = self._take()
        except UsageError:
            return
        save.abort(str(reason))

    def __repr__(self) -> str:
        return f"<dlrun.Checkpoint of step {self._step} in {self._directory}>"

    def __del__(self) -> None:
        self._abandon()

    def _abandon(self) -> None:
        if self._open and self._pid == os.getpid():
            say(f"the checkpoint of step {self._step} was begun and never committed, so it is discarded")
            self.abort("it was begun and never committed")

    def _terms(self, metrics: Metrics | None, timeout: float | None) -> tuple[dict[str, float], float | None]:
        merged = check_metrics({**self._metrics, **check_metrics(metrics)})
        return merged, self._timeout if timeout is None else check_timeout(timeout)

    def _take(self) -> Save:
        if self._pid != os.getpid():
            raise UsageError(f"a child process cannot commit the checkpoint of step {self._step} for its parent")
        try:
            return self._open.pop()
        except IndexError:
            raise UsageError(f"the checkpoint of step {self._step} has been committed or aborted already") from None


def _settle_at_exit() -> None:
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    deadline = time.monotonic() + _RIVAL_TIMEOUT_AFTER_CRASH
    # First those left open, in case another rank's commit waits for them.
    for handle in list(_handles):
        handle._abandon()
    for thread, step in _committers.copy().items():
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()) if has_crashed else None)
        if thread.is_alive():
            say(f"the script has failed; not waiting any longer for the checkpoint of step {step}")


at_exit(_settle_at_exit)
os.register_at_fork(after_in_child=_committers.clear)
