"""Ignite's DiskSaver: whole saves, and the oldest file is removed after the new one is written instead of before."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from collections.abc import Callable
from typing import Any

from .loads import loading
from .patching import wrap
from .saves import staged

# For each saver whose handler is at work, by its id: the names to remove, and the function that does it.
_outdated: dict[int, dict[str, Callable[..., Any]]] = {}


def install(module: Any) -> None:
    saver = module.DiskSaver
    wrap(saver, "_save_func")(_write)
    wrap(saver, "remove")(_remove)
    wrap(saver, "__call__")(_save)
    wrap(module.Checkpoint, "__call__")(functools.partial(_handle, saver))
    wrap(module.Checkpoint, "load_objects")(_load)
    module.Checkpoint.load_objects = staticmethod(module.Checkpoint.load_objects)


def _handle(disk_saver: type, handle: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    saver = self.save_handler
    # Another kind of saver may depend on the order.
    if isinstance(saver, disk_saver) and type(saver).__call__ is disk_saver.__call__:
        _outdated[id(saver)] = {}
    try:
        return handle(self, *arguments, **named)
    finally:
        _outdated.pop(id(saver), None)


def _remove(remove: Callable[..., Any], self: Any, filename: str) -> None:
    if id(self) in _outdated:
        _outdated[id(self)][filename] = remove
    else:
        remove(self, filename)


def _save(save: Callable[..., Any], self: Any, checkpoint: Any, filename: str, *arguments: Any, **named: Any) -> None:
    save(self, checkpoint, filename, *arguments, **named)
    for name, remove in _outdated.pop(id(self), {}).items():
        # After a fallback, the handler's list is older than the folder.
        with contextlib.suppress(FileNotFoundError):
            if name != filename:
                remove(self, name)


def _write(write: Callable[..., Any], self: Any, checkpoint: Any, path: Any, *arguments: Any, **named: Any) -> None:
    is_outdated = any(os.path.join(self.dirname, name) == str(path) for name in _outdated.get(id(self), ()))
    with staged(path, is_folder=False, unlinks=self._atomic or is_outdated) as stage:
        saver = self
        if stage != str(path):
            saver = copy.copy(self)
            saver.dirname = type(self.dirname)(os.path.dirname(stage))  # For its temporary file.
        write(saver, checkpoint, type(path)(stage), *arguments, **named)


def _load(load: Callable[..., Any], to_load: Any, checkpoint: Any, **named: Any) -> None:
    with loading(checkpoint) if isinstance(checkpoint, (str, os.PathLike)) else contextlib.nullcontext():
        load(to_load, checkpoint, **named)
