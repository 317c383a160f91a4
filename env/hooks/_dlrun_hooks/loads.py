"""Tells dlrun which checkpoint a script loads, and whether that works."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator

from . import overwrite
from .agent import Connection, tell
from .backups import Backup
from .exceptions import describe
from .stage import set_aside

_MOST_EARLIER = 3

_thread = threading.local()


def repair(path: str) -> None:
    """Finishes or undoes a save over `path` that a power loss has interrupted."""
    if os.path.islink(path) or os.path.lexists(overwrite.waiting_place(path)):  # Each load of a data file comes here.
        overwrite.finish(os.path.realpath(path))
    Backup(os.path.realpath(path) if os.path.islink(path) else os.path.abspath(path)).repair()


def earlier_than(path: str) -> list[str]:
    """Its neighbours whose names differ only in numbers, and count lower. The nearest comes first."""

    def numbers(name: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"[0-9]+", name)]

    folder, own = os.path.split(os.path.abspath(path))
    try:
        alike = [name for name in os.listdir(folder) if re.split(r"[0-9]+", name) == re.split(r"[0-9]+", own)]
    except OSError:
        return []
    lower = sorted((name for name in alike if numbers(name) < numbers(own)), key=numbers, reverse=True)
    return [os.path.join(folder, name) for name in lower[:_MOST_EARLIER]]


@contextlib.contextmanager
def loading(
    name: str | os.PathLike[str],
    *,
    only_if_saved_here: bool = False,
    is_checkpoint: Callable[[], bool] = lambda: True,
    fall_back: Callable[[str], None] | None = None,
) -> Iterator[None]:
    """For a load of what the script has chosen. After a second failure it is set aside, for the script to find another.

    With `only_if_saved_here`, the file may be anything, and counts as a checkpoint only if this job saved it.
    `is_checkpoint` is asked after a load that worked. `fall_back` gets the checkpoint before one that is set aside.
    """
    if getattr(_thread, "is_loading", False):  # This is a part of a larger checkpoint.
        yield
        return
    repair(os.fspath(name))
    _thread.is_loading = True
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # What torch.distributed.checkpoint raises is no Exception.
        path = os.path.realpath(name)
        with Connection() as agent:
            earlier = earlier_than(path) if os.path.exists(path) else []
            answer = agent.ask("load_failed", path, describe(error), int(only_if_saved_here), int(bool(earlier)))
            if answer == ["set_aside"]:
                with contextlib.suppress(OSError):
                    if fall_back:
                        fall_back(earlier[0])
                    agent.tell("set_aside", path, set_aside(path, "unloadable"))
        raise
    finally:
        _thread.is_loading = False
    if is_checkpoint():
        tell("loaded", os.path.realpath(name), int(only_if_saved_here))
