"""Makes a framework's save whole or absent: it is written in a stage, flushed, and then renamed."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .agent import Connection, not_covered
from .callers import calling_framework
from .groups import Group, default_group
from .stage import LONGEST_NAME, Stage, is_hidden, target_of

_growing: list[str] = []  # Checkpoints that are being added to. What is saved in one is only a part of it.


class Together(NamedTuple):
    """A save to which every process of the default group may add files.

    Frameworks let some of them stay away. `site` names the place in the script, so that dlrun learns who does.
    """

    site: str
    first_wait: float  # Seconds, for a process that has never been seen there.
    ranks: tuple[int, ...] = ()  # If only these, of the default group, take part.


class TornSaveError(RuntimeError):
    def __str__(self) -> str:
        return f"dlrun: {self.args[0]} was not saved, as another rank failed in the middle of it"


@contextlib.contextmanager
def staged(
    name: str | os.PathLike[str],
    *,
    is_folder: bool,
    together: Together | None = None,
    step: int | None = None,
    is_checkpoint: bool = True,
    flushes: bool = True,
    unlinks: bool = False,
    keeps_name: bool = False,
    after_making: Callable[[Stage], None] | None = None,
    before_rename: Callable[[Stage], None] | None = None,
) -> Iterator[str]:
    """Gives the path to write to in place of `name`, which is `name` itself where no stage is possible or needed.

    After the block, the save has its name in every process. `after_making` and `before_rename` each run in one of
    them. Without `flushes`, the save is safe from a kill but not from a power loss. `unlinks` is for a framework that
    makes a new file, and so keeps nothing of an older one: not its mode, its hard links, or a symbolic link to it. With
    `keeps_name`, a new folder is written through a link under its own name, which the agent removes after a kill.
    """
    name = os.fspath(name)
    if not _needs_stage(name, is_folder):
        yield name
        return
    with Connection() as agent:
        told_step = ("" if step is None else step) if is_checkpoint else None
        save = _Save(agent, name, is_folder, unlinks, told_step, before_rename)
        save.keeps_name, save.after_making = keeps_name, after_making
        yield from save.alone(flushes) if together is None else save.with_others(together)


@contextlib.contextmanager
def adding_to(target: str, together: Together | None) -> Iterator[None]:
    """For more work on a folder that has its name. After the block, every process has done its part."""
    _growing.append(target + "/")
    try:
        with Connection() as agent:
            save = _Save(agent, target, is_folder=True, unlinks=False, step=None, before_rename=None)
            save.is_in_place = True
            for _ in save.alone() if together is None else save.with_others(together):
                yield
    finally:
        _growing.remove(target + "/")


def _needs_stage(name: str, is_folder: bool) -> bool:
    if "://" in name or is_hidden(os.path.abspath(name)) or (not is_folder and name.endswith("/")):
        return False
    if len(os.fsencode(os.path.basename(name))) > LONGEST_NAME:
        return False
    if not os.path.exists(name):
        return bool(name)
    # A device or a pipe has no content to lose, and the rest must fail as the framework makes it fail.
    return (os.path.isdir if is_folder else os.path.isfile)(name) and os.access(name, os.W_OK)


class _Save:
    """`step` is None if this is no checkpoint, and empty if it is not known."""

    def __init__(
        self,
        agent: Connection,
        name: str,
        is_folder: bool,
        unlinks: bool,
        step: int | str | None,
        before_rename: Callable[[Stage], None] | None,
    ) -> None:
        self._agent = agent
        self._name = name
        self._is_folder = is_folder
        self._unlinks = unlinks
        self._step = step
        self._before_rename = before_rename
        self.keeps_name = False
        self.after_making: Callable[[Stage], None] | None = None
        self.is_in_place = False

    def alone(self, flushes: bool = True) -> Iterator[str]:
        stage = None if self._agent.is_diverted else self._make_stage()
        if stage is None:
            yield self._name
            return
        try:
            yield from self._write(stage)
            if flushes:
                stage.flush()
            self._publish(stage, flushes)
            self._agent.tell("unstage", stage.path)
        finally:
            stage.drop()

    def with_others(self, together: Together) -> Iterator[str]:
        group = default_group(self._agent)
        if 0 < len(together.ranks) < group.size:
            group = Group(
                f"{group.name}/{hash(together.ranks)}", len(together.ranks), together.ranks.index(group.member)
            )
        if group.size == 1:
            yield from self.alone()
            return
        target = target_of(self._name)
        answer = self._agent.ask("save", *group, together.site, round(together.first_wait * 1000), target)
        stage = None
        if answer == ["torn"]:
            raise TornSaveError(self._name)
        if answer == ["make"]:
            if self._agent.has_writer_only:  # Its patterns would not match the files in a stage.
                not_covered("saves by several ranks", "--writer-only needs to see their real paths")
            else:
                stage = self._make_stage()
            self._agent.tell("made", stage.path if stage else "")
        elif answer[1:] and answer[1]:
            stage = Stage(target, answer[1])
            self._agent.ask("stage", stage.target, stage.path)
            stage.join()
        if stage is None:
            yield self._name
            while self._agent.is_open and (order := self._agent.ask("next")) != ["done"]:
                if order in (["torn"], []):  # An agent that has died cannot say that the others have finished.
                    raise TornSaveError(self._name)
                if order == ["publish"] and os.path.exists(target):
                    self._tell_saved(target)
            return
        yield from self._write(stage)  # If this raises, the connection closes, which tells the others.
        while (order := self._agent.ask("next")) != ["done"]:
            if order == ["flush"]:
                stage.flush()
            elif order == ["publish"]:
                self._publish(stage)
            elif order == ["follow"]:
                stage.publish()
            else:
                raise TornSaveError(self._name)
        self._agent.tell("unstage", stage.path)

    def _write(self, stage: Stage) -> Iterator[str]:
        with stage.linked() if self.keeps_name else contextlib.nullcontext(False) as is_linked:
            yield self._name if is_linked else stage.path

    def _make_stage(self) -> Stage | None:
        if self.is_in_place:
            return None
        try:
            stage = Stage.make(self._name, self._is_folder, self._unlinks)
        except OSError as error:
            if not os.path.exists(self._name):  # The framework will say what is wrong.
                return None
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Writing in place would cost the older save.
                raise
            not_covered(f"saves to {self._name}", error.strerror)
            return None
        self._agent.ask("stage", stage.target, stage.path)
        if self.after_making:
            self.after_making(stage)
        return stage

    def _publish(self, stage: Stage, flushes: bool = True) -> None:
        has_content = os.path.lexists(stage.path)
        if has_content and self._before_rename:
            self._before_rename(stage)
        stage.publish(flushes)
        if has_content:
            self._tell_saved(stage.target)

    def _tell_saved(self, target: str) -> None:
        if self._step is not None:
            _tell_saved(self._agent, target, self._step)


def tell_saved(path: str, step: int | str = "") -> None:
    """For a checkpoint that `staged` has not told of."""
    with Connection() as agent:
        _tell_saved(agent, path, step)


def _tell_saved(agent: Connection, path: str, step: int | str) -> None:
    if not path.startswith(tuple(_growing)):
        note_for_other_nodes(path)
        agent.ask("saved", path, step, calling_framework(), int(threading.current_thread() is threading.main_thread()))


def note_for_other_nodes(path: str) -> None:
    if "DLRUN_SYNC_TOP" in os.environ:
        from .node_saves import note_save

        note_save(path)
