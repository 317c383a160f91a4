"""Under --sync, a mirror is a whole copy of a checkpoint, for when a node that has written it is lost.

Mirrors lie beside the copy, in NAME.mirrors/KEEPER/SAVE/, where the script does not see them. KEEPER is the process
that renews them (mirror_keeper.py), and it holds the lock there. The next program to start takes over those of one
that has ended. Each SAVE has the checkpoint under files/, and its manifest.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import glob
import hashlib
import json
import os
from shutil import rmtree  # The Trainer's hook replaces it at times.

from . import node_saves
from .manifests import Manifest

_FOLDER = node_saves.MAIN_COPY + ".mirrors"


@functools.lru_cache(maxsize=None)
def own_folder() -> str:
    folder = f"{_FOLDER}/{os.urandom(4).hex()}"
    with node_saves.locked():
        os.makedirs(folder)
        fcntl.lockf(os.open(f"{folder}/lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)  # No fork inherits this kind.
    return folder


def folder_of(save: str) -> str:
    return f"{own_folder()}/{hashlib.sha256(os.fsencode(save)).hexdigest()[:12]}"


def _read(folder: str) -> Manifest | None:
    with contextlib.suppress(OSError, ValueError), open(f"{folder}/manifest") as file:
        return Manifest.from_fields(json.load(file))
    return None


def _list(keeper: str) -> list[tuple[str, Manifest]]:
    return [(it, mirror) for it in glob.glob(f"{glob.escape(keeper)}/*") if (mirror := _read(it))]


def list_own() -> dict[str, Manifest]:
    return {mirror.save.name: mirror for _, mirror in _list(own_folder())} if os.path.isdir(_FOLDER) else {}


def install(folder: str, save: str) -> None:
    """The former one stays until this has its place, under a name that is still taken over."""
    former = folder_of(save) + "-former"
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder_of(save), former)
    os.rename(folder, folder_of(save))
    rmtree(former, ignore_errors=True)


def remove(save: str) -> None:
    os.remove(f"{folder_of(save)}/manifest")
    rmtree(folder_of(save))


def take_over() -> list[Manifest]:
    if not os.path.isdir(_FOLDER):
        return []
    keepers = set(glob.glob(f"{glob.escape(_FOLDER)}/*")) - {own_folder()}
    with node_saves.locked():
        for keeper in keepers:
            with contextlib.suppress(OSError), open(f"{keeper}/lock", "w") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for folder, mirror in _list(keeper):
                    rival = _read(folder_of(mirror.save.name))
                    if rival is None or rival.save.time < mirror.save.time:
                        install(folder, mirror.save.name)
                rmtree(keeper)
    return list(list_own().values())


def list_files(manifests: list[Manifest]) -> dict[str, str]:
    """Their paths, by their names."""
    return {file.name: f"{folder_of(it.save.name)}/files/{file.name}" for it in manifests for file in it.files}
