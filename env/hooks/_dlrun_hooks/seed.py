"""Fills a stage with a copy of the folder that it is to update, for code that uses what is there."""

from __future__ import annotations

import contextlib
import json
import os
import shutil

from .listings import find_all
from .stage import Stage

_MANIFEST = ".dlrun-seeded"  # Beside the stage, since another process may publish it.


def _version_of(status: os.stat_result) -> list[int]:
    """It changes when the file is written to or replaced."""
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def seed(stage: Stage) -> None:
    versions: dict[str, list[int]] = {}

    def copy(folder: str) -> None:
        for source in find_all(os.path.join(stage.target, folder), ""):
            last = os.path.basename(source)
            name = os.path.join(folder, last)
            path = os.path.join(stage.path, name)
            if last.startswith(".dlrun-"):
                continue
            if os.path.isdir(source) and not os.path.islink(source) and not last.startswith("checkpoint"):
                os.mkdir(path)
                copy(name)
            elif os.path.isfile(source) and os.access(source, os.R_OK):
                shutil.copy2(source, path)
            else:  # Other checkpoints are large, and no part of this one.
                os.symlink(source, path)
            versions[name] = _version_of(os.lstat(path))

    copy("")
    if versions:
        with open(os.path.join(stage.folder, _MANIFEST), "w") as file:
            json.dump(versions, file)


def unseed(stage: Stage) -> list[str]:
    """Leaves only what has changed. Gives the target's paths that the save has removed, a folder after its content."""
    manifest, removed = os.path.join(stage.folder, _MANIFEST), []
    if not os.path.exists(manifest):
        return []
    with open(manifest) as file:
        versions = json.load(file)
    os.unlink(manifest)
    for name, version in versions.items():
        path = os.path.join(stage.path, name)
        if not os.path.lexists(path):
            removed.append(os.path.join(stage.target, name))
        elif _version_of(os.lstat(path)) == version:
            with contextlib.suppress(IsADirectoryError):
                os.unlink(path)
    return removed


def remove(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
