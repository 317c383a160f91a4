"""What a node has of the checkpoints in its copy under --sync. Every name is relative to the copy.

The copy's store keeps two lists: "saves" has what was saved on this node, and "replicas" has what was brought here and
may be replaced or removed.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .file_server import files_of, stamp_of

TOP, STORE = os.environ["DLRUN_SYNC_TOP"], os.environ["DLRUN_SYNC_STORE"]
MAIN_COPY = os.path.splitext(STORE)[0]
JOB = os.environ.get("DLRUN_JOB_ID", "")

_ASIDE = f"{MAIN_COPY}.set-aside/{time.strftime('%Y%m%d-%H%M%S')}"


class Save(NamedTuple):
    name: str
    job: str  # That has made it.
    is_fetched: bool = False  # Its framework's hook gets it from rank 0 for a load (transfer.py).
    time: int = 0


class File(NamedTuple):
    """A part of a save."""

    name: str
    stamp: list[int]
    save: str
    job: str
    owner: str  # The id of the store where it was made.

    def replaces(self, rival: File | None) -> bool:
        """The nodes of one job may each keep a state of their own under one name."""
        return rival is None or (self.job != rival.job and self.stamp > rival.stamp)


def note_save(path: str, is_fetched: bool) -> None:
    """Takes a real path, which a link in a side copy may have led to the main one."""
    copies = os.path.realpath(os.path.dirname(TOP)) + "/"
    name = path[len(copies) :].partition("/")[2]
    if path.startswith(copies) and name:
        _add_save(Save(name, JOB, is_fetched))


def adopt(save: str) -> None:
    """It came from a node that is gone, so any newer file by its name replaces it, even one of the same job."""
    _add_save(Save(save, "adopted by " + read("id")))


def _add_save(save: Save) -> None:
    with contextlib.suppress(OSError), open(f"{STORE}/saves", "a") as saves:
        saves.write("\n" + json.dumps(save[:3]))


def read(name: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(f"{STORE}/{name}") as file:
        return file.read()
    return ""


def stamp(name: str) -> list[int]:
    return stamp_of(f"{TOP}/{name}")


def read_saves() -> dict[str, Save]:
    saves: dict[str, Save] = {}
    for line in dict.fromkeys(reversed(read("saves").splitlines())):
        with contextlib.suppress(ValueError):  # A kill may have cut it short.
            save = Save(*json.loads(line))
            saves.setdefault(save.name, save)
    return saves


def read_replicas() -> dict[str, File]:
    """Those that no rank has written over since."""
    with contextlib.suppress(ValueError):
        files = map(File._make, json.loads(read("replicas")))
        return {file.name: file for file in files if file.stamp == stamp(file.name)}
    return {}


def write_replicas(files: Iterable[File]) -> None:
    with open(f"{STORE}/replicas.new", "w") as listing:
        json.dump(list(files), listing)
    os.replace(listing.name, f"{STORE}/replicas")


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Some of the nodes may share a home."""
    with open(f"{STORE}/replicas.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def series_of(name: str) -> str:
    """The same for model-1.pt and model-2.pt."""
    return re.sub("[0-9]+", "0", name)


def newest_of_each_series(saves: Iterable[Save]) -> list[Save]:
    return list({series_of(save.name): save for save in sorted(saves, key=lambda it: it.time)}.values())


def list_newest() -> list[Save]:
    replicas = read_replicas()
    own = (save for save in read_saves().values() if save.name not in replicas)
    return newest_of_each_series(save._replace(time=found[0]) for save in own if (found := stamp(save.name)))


def list_own_files(saves: Iterable[Save]) -> list[File]:
    """Give it every node's saves, since only one of those that write a folder together takes note of it."""
    noted, replicas, owner = read_saves(), read_replicas(), read("id")
    return [
        File(name, found, save.name, noted[save.name].job if save.name in noted else save.job if rest else "", owner)
        for save in saves
        for rest in files_of(f"{TOP}/{save.name}")
        if (name := save.name + rest) not in replicas and (found := stamp(name))
    ]


def set_aside(name: str) -> str:
    """Returns the folder that it is then in."""
    place = f"{_ASIDE}/{name}"
    while os.path.lexists(place):
        place += "~"
    os.makedirs(os.path.dirname(place), exist_ok=True)
    shutil.move(f"{TOP}/{name}", place)
    return _ASIDE
