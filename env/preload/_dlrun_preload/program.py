"""What Python sets up for the program only after it has run sitecustomize, and the imports must already find."""

from __future__ import annotations

import os
import sys


def _first_folder() -> str | None:
    """The entry that Python will put at the front of sys.path."""
    program = sys.argv[0]
    if os.path.isdir(program) or program.endswith((".zip", ".pyz")):
        return os.path.abspath(program)
    if getattr(sys.flags, "safe_path", False):
        return None
    return {"-c": "", "-m": os.getcwd()}.get(program, os.path.dirname(os.path.realpath(program)))


class Program:
    def __init__(self) -> None:
        self._folder = _first_folder()
        self._path: list[str] = []
        if self._folder is not None:
            sys.path.insert(0, self._folder)
        if sys.argv[0] != "-c":  # Libraries take a __main__ without it for an interactive session.
            sys.modules["__main__"].__file__ = os.path.abspath(sys.argv[0])

    def hand_back(self) -> None:
        """Call in a rank, last of all."""
        vars(sys.modules["__main__"]).pop("__file__", None)
        if self._folder is None:
            return
        if sys.path[:1] == [self._folder]:
            del sys.path[0]
        else:  # An import has put something before it.
            self._path = list(sys.path)
            sys.setprofile(self._take_back_insertion)

    def _take_back_insertion(self, *_: object) -> None:
        if sys.path != self._path:
            del sys.path[0]
            sys.setprofile(None)
