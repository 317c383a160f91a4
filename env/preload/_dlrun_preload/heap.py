"""Keeps the ranks' garbage collectors off what was imported. That takes time, and a fork copies each page looked at.

What is frozen is not finalised at exit either. So a rank thaws it then, unless nothing is left that could tell.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys

from .hazards import has_threads


def _has_finaliser(objects: list[object], only_own: bool) -> bool:
    kinds = {id(type(it)): type(it) for it in objects}  # A class need not be hashable, nor answer getattr truly.
    for base in (base for kind in kinds.values() for base in type.mro(kind)):
        code = getattr(vars(base).get("__del__"), "__code__", None)
        is_installed = code is not None and code.co_filename.startswith((sys.prefix, sys.base_prefix, "<frozen"))
        if code is not None and not (only_own and is_installed):
            return True
    return False


def _holds_resources() -> bool:
    standard_and_listing = 4
    try:
        return has_threads() or len(os.listdir("/proc/self/fd")) > standard_and_listing
    except OSError:  # No descriptor is left.
        return True


class Heap:
    """Make it before the imports, so that its exit handler runs after theirs."""

    def __init__(self) -> None:
        self._must_thaw = False
        atexit.register(self._thaw_if_needed)

    def freeze(self) -> None:
        self._must_thaw |= _has_finaliser(gc.get_objects(), only_own=True)
        gc.freeze()

    def _thaw_if_needed(self) -> None:
        if self._must_thaw or _holds_resources() or _has_finaliser(gc.get_objects(), only_own=False):
            gc.unfreeze()
