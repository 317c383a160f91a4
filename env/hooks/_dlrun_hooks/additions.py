"""Makes the files that callbacks add to a checkpoint a part of its save.

A callback may move, archive or remove the checkpoint, so that must be a real folder under its own name by then. It is
provisional until the callbacks of every rank have returned. A mark in its stage's folder says so, and has the folder's
inode in its name. After a failure, the agent moves a marked checkpoint back into the stage. In case it cannot, the
mark also names the attempt, and all others leave the checkpoint out of their listings.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from . import overwrite
from .agent import Connection, tell, warn
from .listings import PROVISIONAL_MARK, find_all, find_provisional, this_attempt
from .loads import earlier_than
from .saves import Together, adding_to, tell_saved
from .stage import Stage, is_hidden, target_of


class Additions:
    """Those to one checkpoint. Unless they `are_expected`, a kill in a callback leaves the checkpoint where it is."""

    def __init__(self, name: str, are_expected: bool) -> None:
        self._target = target_of(name)
        self._stage: Stage | None = None
        self._marks: set[str] = set()
        self._are_expected = are_expected
        self.is_provisional = False
        self.have_come = False

    def note_stage(self, path: str) -> None:
        """Call with what `staged` has given."""
        if (real := os.path.realpath(path)) != self._target:
            self._stage = Stage(self._target, real)
            self._mark(real)

    def _mark(self, folder: str) -> None:
        if not (self._stage and self._are_expected):
            return
        with contextlib.suppress(FileNotFoundError), Connection() as agent:  # The trainer wrote nothing on this disk.
            mark = f"{self._stage.path}{PROVISIONAL_MARK}{os.stat(folder).st_ino}"
            self._marks.add(mark)
            agent.ask("provisional", self._target, mark)
            with open(os.open(mark, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:  # Every rank writes the same.
                file.write(this_attempt())
            overwrite.flush(self._stage.folder)

    @contextlib.contextmanager
    def awaited(self, together: Together | None, step: int | None) -> Iterator[None]:
        """Call the callbacks within this, in every rank. The one with a `step` tells dlrun of the save."""
        # The save may have gone into a folder that was there before. That stays if it is the only one.
        if self._are_expected and earlier_than(self._target):
            self._mark(self._target)
        before = set(find_all(self._target, ""))
        self.is_provisional = bool(self._stage and _marks_of(self._stage))  # Also by another rank's mark.
        if not self.is_provisional:
            self._tell_saved(step)
        with adding_to(self._target, together):
            yield
            self.have_come = not before.issuperset(find_all(self._target, ""))
            if self.have_come and self._are_expected:
                with contextlib.suppress(FileNotFoundError):  # Another rank's callback is still at work.
                    Stage(self._target, self._target).flush()
        if self._stage:
            _unmark(self._stage)
        for mark in self._marks:
            tell("unstage", mark)
        if self.is_provisional:
            self._tell_saved(step)

    def _tell_saved(self, step: int | None) -> None:
        if step is not None and os.path.exists(self._target) and not is_hidden(self._target):
            tell_saved(self._target, step)


def _marks_of(stage: Stage) -> list[str]:
    return find_all(stage.folder, os.path.basename(stage.path) + PROVISIONAL_MARK)


def _unmark(stage: Stage) -> None:
    for mark in _marks_of(stage):
        with contextlib.suppress(OSError):  # Another rank has been faster.
            os.unlink(mark)
            overwrite.flush(stage.folder)
    with contextlib.suppress(OSError):
        os.rmdir(stage.folder)


def stage_of_provisional(checkpoint: str) -> Stage | None:
    """For a checkpoint whose callbacks were cut short when no agent was left. None for any other."""
    target = os.path.realpath(checkpoint)
    parent, name = os.path.split(target)
    mark = find_provisional(parent).get(name)
    return Stage(target, mark.rpartition(PROVISIONAL_MARK)[0]) if mark else None


def take_back(checkpoint: str) -> None:
    """Does what the agent would have done."""
    with contextlib.suppress(OSError):
        if stage := stage_of_provisional(checkpoint):
            os.rename(stage.target, stage.path)
            _unmark(stage)
            warn(f"the save of '{stage.target}' was cut short; what had been written is in '{stage.folder}'")
