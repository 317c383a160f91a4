"""Makes a framework's save whole or absent: it is written in a stage, flushed, and then renamed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .agent import Connection, not_covered
from .groups import default_group
from .stage import Stage, is_hidden


class Together(NamedTuple):
    """A save to which every process of the default group may add files.

    Frameworks let some of them stay away. `site` names the place in the script, so that dlrun learns who does.
    """

    site: str
    first_wait: float  # Seconds, for a process that has never been seen there.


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
    before_rename: Callable[[Stage], None] | None = None,
) -> Iterator[str]:
    """Gives the path to write to in place of `name`, which is `name` itself where no stage is possible or needed.

    After the block, the save has its name in every process. `before_rename` runs in one of them.
    """
    name = os.fspath(name)
    if not _needs_stage(name, is_folder):
        yield name
        return
    with Connection() as agent:
        save = _Save(agent, name, is_folder, ("" if step is None else step) if is_checkpoint else None, before_rename)
        yield from save.alone() if together is None else save.with_others(together)


def _needs_stage(name: str, is_folder: bool) -> bool:
    if "://" in name or is_hidden(os.path.abspath(name)) or (not is_folder and name.endswith("/")):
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
        step: int | str | None,
        before_rename: Callable[[Stage], None] | None,
    ) -> None:
        self._agent = agent
        self._name = name
        self._is_folder = is_folder
        self._step = step
        self._before_rename = before_rename

    def alone(self) -> Iterator[str]:
        stage = None if self._agent.is_diverted else self._make_stage()
        if stage is None:
            yield self._name
            return
        try:
            yield stage.path
            stage.flush()
            self._publish(stage)
            self._agent.tell("unstage", stage.path)
        finally:
            stage.drop()

    def with_others(self, together: Together) -> Iterator[str]:
        group = default_group(self._agent)
        if group.size == 1:
            yield from self.alone()
            return
        target = os.path.realpath(self._name)
        answer = self._agent.ask("save", *group, together.site, round(together.first_wait * 1000), target)
        stage = None
        if answer == ["torn"]:
            raise TornSaveError(self._name)
        if answer == ["make"]:
            stage = self._make_stage()
            self._agent.tell("made", stage.path if stage else "")
        elif answer[1:] and answer[1]:
            stage = Stage(target, answer[1])
            stage.join()
        if stage is None:
            yield self._name
            while self._agent.ask("next") in (["flush"], ["publish"], ["follow"]):
                pass
            return
        yield stage.path  # If this raises, the connection closes, which tells the others.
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

    def _make_stage(self) -> Stage | None:
        try:
            stage = Stage.make(self._name, self._is_folder)
        except (FileNotFoundError, NotADirectoryError, FileExistsError):  # The framework will say so.
            return None
        except PermissionError as error:
            if os.path.exists(self._name):
                not_covered(f"saves to {self._name}", error.strerror)
            return None
        self._agent.tell("stage", stage.target, stage.path)
        return stage

    def _publish(self, stage: Stage) -> None:
        has_content = os.path.lexists(stage.path)
        if has_content and self._before_rename:
            self._before_rename(stage)
        stage.publish()
        if has_content and self._step is not None:
            self._agent.tell("saved", stage.target, self._step)
