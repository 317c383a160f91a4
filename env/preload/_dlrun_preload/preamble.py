"""Watches what a script does before its own import of a preloaded package.

To set a variable or to change sys.path there would have changed the import. The rank then starts again, plainly.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import PathFinder

from .agent import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .rank import Rank


def _origin_of(package: str) -> str | None:
    spec = PathFinder.find_spec(package)
    return None if spec is None else spec.origin


class Preamble:
    """Make it while sys.path is the program's."""

    def __init__(self, rank: Rank, find_hazard: Callable[[], str | None]) -> None:
        self._rank = rank
        self._find_hazard = find_hazard
        self._values = {package: {name: native.getenv(name) for name in names} for package, names in rank.reads.items()}
        self._path = list(sys.path)
        self._import = builtins.__import__
        self._hook = builtins.__import__ = self._on_import

    def _on_import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        package = name.partition(".")[0]
        if level == 0 and package in self._values:
            values = self._values.pop(package)
            if not self._values and builtins.__import__ is self._hook:
                builtins.__import__ = self._import
            if change := self._find_change(package, values):
                self._start_plainly(change)
        return self._import(name, globals, locals, fromlist, level)

    def _find_change(self, package: str, values: dict[bytes, bytes | None]) -> str | None:
        for name, value in values.items():
            if native.getenv(name) != value:
                return f"sets {os.fsdecode(name)} before it imports {package}; give that with -x instead"
        loaded = getattr(getattr(sys.modules.get(package), "__spec__", None), "origin", None)
        if sys.path != self._path and _origin_of(package) not in (None, loaded):
            return f"changes sys.path to find another {package}; give that with -x PYTHONPATH instead"
        return None

    def _start_plainly(self, change: str) -> None:
        if self._find_hazard():
            _say(f"warning: the script {change}. It is too late for that, since --preload has imported it")
            return
        if os.environ.get("RANK") == "0":
            _say(f"--preload is off, and the ranks begin again: the script {change}")
        os.chdir(self._rank.directory)
        os.execve(sys.executable, self._rank.command, self._rank.variables)


def _say(text: str) -> None:
    os.write(2, os.fsencode(f"dlrun: {text}\n"))
