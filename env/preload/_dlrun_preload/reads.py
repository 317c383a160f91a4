"""Sees the imports read os.environ and sys.argv, and passes that to the library that sees them call getenv."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from _weakref import ref

from .agent import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# These stand among the names of variables. launcher/features/preload/traits.cpp has them too.
ARGUMENTS = "=arguments"
CPUS = "=cpus"

_GO_BETWEENS = (__name__, "os", "collections.abc", "_collections_abc")


def _reader() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", ""))


def note(name: str | bytes, reader: str | None = None) -> None:
    native.dlrun_note_read(os.fsencode(name), os.fsencode(_reader() if reader is None else reader))


class _ListedValue(str):
    """A value that a loop over all the variables has met. Such a loop mostly looks for others, as tqdm's does.

    So it counts as read only once it is used as a number, compared, or kept.
    """

    name: str
    reader: str
    on_use: Callable[[str, str], None]

    def __int__(self) -> int:
        self.on_use(self.name, _reader())
        return int(str(self))

    def __eq__(self, other: object) -> bool:
        self.on_use(self.name, _reader())
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Arguments(list):  # type: ignore[type-arg]
    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            note(ARGUMENTS)
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        note(ARGUMENTS)
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        note(ARGUMENTS)
        return super().__contains__(word)


class Watch:
    """Each read is written to `log`. One of a `forbidden` name calls `on_forbidden` first, or else never returns."""

    def __init__(
        self, log: int, forbidden: list[bytes], on_forbidden: object = None, on_use: Callable[[str, str], None] = note
    ) -> None:
        self._log, self._on_forbidden, self._on_use = log, on_forbidden, on_use
        self._arrays: list[object] = []  # Another thread may still be reading an old one.
        self._listed_names: dict[int, str] = {}
        self._handed_out: list[ref[_ListedValue]] = []
        self._environ: Any = vars(os)["_Environ"]
        self._get, self._list = self._environ.__getitem__, self._environ.__iter__
        self._environ.__getitem__ = lambda variables, name: self._look_up(variables, name)
        self._environ.__iter__ = lambda variables: map(self._remember, self._list(variables))
        self.arguments = sys.argv = _Arguments(sys.argv)
        self.forbid(forbidden)

    def forbid(self, names: list[bytes]) -> None:
        self._forbidden = {os.fsdecode(name) for name in names}
        self._arrays.append((ctypes.c_char_p * (len(names) + 1))(*names))
        native.dlrun_watch_variables(self._log, self._arrays[-1], self._on_forbidden)

    def _remember(self, name: object) -> object:
        if isinstance(name, str):
            self._listed_names[id(name)] = name
        return name

    def _look_up(self, variables: Any, name: Any) -> Any:
        if id(name) not in self._listed_names:
            note(name)
        elif name in self._forbidden:
            value = _ListedValue(self._get(variables, name))
            value.name, value.reader, value.on_use = name, _reader(), self._on_use
            self._handed_out.append(ref(value))
            return value
        return self._get(variables, name)

    def note_kept_values(self) -> None:
        if any(reference() is not None for reference in self._handed_out):
            gc.collect()
        for reference in self._handed_out:
            if (value := reference()) is not None:
                self._on_use(value.name, value.reader)
        self._handed_out.clear()

    def end(self) -> None:
        native.dlrun_watch_variables(-1, None, None)
        self._environ.__getitem__, self._environ.__iter__ = self._get, self._list
        if sys.argv is self.arguments and sys.getrefcount(self.arguments) <= 3:  # No `from sys import argv`.
            sys.argv = list(self.arguments)
