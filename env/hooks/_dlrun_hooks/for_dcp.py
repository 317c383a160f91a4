"""torch.distributed.checkpoint, with its own writer and reader for local folders.

Every kind of save ends in `_save_state_dict`: that of async_save too, in its thread or its process.
"""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .loads import loading
from .patching import wrap
from .saves import Together, staged


def install(module: Any) -> None:
    is_saver = module.__name__.endswith("saver")
    name, storage = ("_save_state_dict", "storage_writer") if is_saver else ("_load_state_dict", "storage_reader")
    signature = inspect.signature(getattr(module, name))
    if not {storage, "process_group", "no_dist"} <= set(signature.parameters):
        raise TypeError(f"{name} has other parameters")
    wrap(module, name)(functools.partial(_save if is_saver else _load, signature))


def _is_plain(storage: Any, kind: str) -> bool:
    known = sys.modules.get("torch.distributed.checkpoint.filesystem")
    files = getattr(storage, "fs", None)
    return type(storage) is getattr(known, kind, None) and type(files) is getattr(known, "FileSystem", None)


class _Staged:
    """A writer's file system. The writer keeps its real path, which it looks at and records in the metadata."""

    def __init__(self, files: Any, folder: Path, stage: str) -> None:
        self._files = files
        self._folder = folder
        self._stage = stage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    def _inside(self, path: Path) -> Path:
        return self._stage / Path(path).relative_to(self._folder)

    def mkdir(self, path: Path) -> None:
        self._files.mkdir(self._inside(path))

    def create_stream(self, path: Path, mode: str) -> Any:
        return self._files.create_stream(self._inside(path), mode)

    def rename(self, path: Path, new_path: Path) -> None:
        self._files.rename(self._inside(path), self._inside(new_path))

    def rm_file(self, path: Path) -> None:
        self._inside(path).unlink(missing_ok=True)


def _together(group: Any) -> Together:
    """Nobody is waited for: a save is a collective, so all have begun it before one can finish."""
    distributed: Any = sys.modules["torch.distributed"]
    group = group or distributed.group.WORLD
    # Saves may run at the same time on other groups, and in the process of async_save.
    site = f"dcp {group.group_name} {multiprocessing.current_process().daemon}"
    return Together(site, first_wait=0, ranks=tuple(distributed.get_process_group_ranks(group)))


def _save(signature: inspect.Signature, save: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    given = signature.bind(*arguments, **named).arguments
    writer = given["storage_writer"]
    if not _is_plain(writer, "FileSystemWriter"):
        return save(*arguments, **named)
    files = writer.fs
    together = None if given.get("no_dist") else _together(given.get("process_group"))
    with staged(writer.path, is_folder=True, together=together) as path:
        if path != str(writer.path):
            writer.fs = _Staged(files, writer.path, path)
        try:
            return save(*arguments, **named)
        finally:
            writer.fs = files


def _load(signature: inspect.Signature, load: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    reader = signature.bind(*arguments, **named).arguments["storage_reader"]
    if not _is_plain(reader, "FileSystemReader"):
        return load(*arguments, **named)
    with loading(reader.path):
        return load(*arguments, **named)
