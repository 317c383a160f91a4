"""Follows a checkpoint that the script has saved under a temporary name to the name that it then gives it."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

from .saves import tell_saved

_TEMPORARY = re.compile(r"(?<![a-z])(tmp|temp(orary)?(?![a-z])|part(ial)?(?![a-z0-9_-])|incomplete)|\.new$|~$")
_MOST_FOLLOWED = 16

_followed: list[str] = []


def is_temporary(path: str) -> bool:
    """By its own name or its folder's."""
    folder, name = os.path.basename(os.path.dirname(path)), os.path.basename(path)
    return bool(_TEMPORARY.search(name.lower()) or (_TEMPORARY.search(folder.lower()) and folder != "tmp"))


def _watching(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def watch(*paths: Any, **named: Any) -> None:
        rename(*paths, **named)
        if named:
            return
        old, new = (os.path.realpath(os.fsdecode(path)) for path in paths)
        for path in dict.fromkeys(it for it in _followed if it == old or it.startswith(old + "/")):
            _followed[:] = [it for it in _followed if it != path]
            tell_saved(new + path[len(old) :])
        if not _followed:
            _exchange(_WATCHERS, _ORIGINALS)

    return watch


_ORIGINALS = {name: getattr(os, name) for name in ("rename", "replace")}
_WATCHERS = {name: _watching(rename) for name, rename in _ORIGINALS.items()}


def _exchange(old: dict[str, Any], new: dict[str, Any]) -> None:
    for name in old:
        if getattr(os, name) is old[name]:
            setattr(os, name, new[name])


def follow(path: str) -> None:
    """Takes a real path. The functions of `os` are replaced only until it has been renamed."""
    _followed[:] = [*_followed, path][-_MOST_FOLLOWED:]
    _exchange(_ORIGINALS, _WATCHERS)
