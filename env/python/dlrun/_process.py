"""Tells a rank's own process from its children, which have the same variables."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Callable

from ._errors import UsageError

_LOADED_BY = os.getpid()

_exit_actions: list[Callable[[], None]] = []


def _is_child() -> bool:
    if os.getpid() != _LOADED_BY:
        return True
    # A child of multiprocessing may be the first to import dlrun. It has loaded multiprocessing by then.
    module = sys.modules.get("multiprocessing.process")
    if module is None:
        return False
    is_importing_main = getattr(module.current_process(), "_inheriting", False)
    return is_importing_main or module.parent_process() is not None


def refuse_child(call: str) -> None:
    if _is_child():
        raise UsageError(
            f"{call} is a collective, and this is a child process, such as a data loader's; "
            "call it from the rank's own process"
        )


def at_exit(action: Callable[[], None]) -> None:
    """Runs it at exit, after the exit handlers that were registered since dlrun was imported.

    A forked child runs it too, since under --preload that child is the rank.
    """
    _exit_actions.append(action)


def _exit() -> None:
    for action in _exit_actions:
        action()


atexit.register(_exit)
