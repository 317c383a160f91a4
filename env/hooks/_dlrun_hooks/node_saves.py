"""What a node has of the checkpoints in its copy under --sync. Every name is relative to the copy.

The copy's store keeps three files for this. "saves" lists what was saved on this node, and "replicas" what was brought
here and may be replaced or removed. "run" tells of the last program that has exchanged checkpoints here.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .file_server import files_of, stamp_of

TOP, STORE = os.environ["DLRUN_SYNC_TOP"], os.environ["DLRUN_SYNC_STORE"]
MAIN_COPY = os.path.splitext(STORE)[0]
NUMBER = "[0-9]+"


class Save(NamedTuple):
    name: str
    time: int
    job: str = ""
    attempt: str = ""
    rank: str = ""  # Of a single file. Ranks share a folder.
    number: int = 0  # How often that rank had saved under this name in that attempt.
    series: str = ""  # A regular expression for the names of the checkpoints that this one follows.

    @property
    def version(self) -> list[Any]:
        """Which run has made it, and at which point. Empty if that is not known."""
        return [self.job, self.attempt, self.number] if self.job else []

    def follows(self, other: Save) -> bool:
        return self.time > other.time and bool(re.fullmatch(self.series, other.name))


class File(NamedTuple):
    """A part of a save."""

    name: str
    stamp: list[int]
    save: str
    version: list[Any]
    owner: str  # The id of the store where it was made.

    def replaces(self, rival: File | None) -> bool:
        """The later one wins, as on a shared disk. But each node may keep a state of its own under one name."""
        if rival and self.version and self.version[:2] == rival.version[:2]:
            return self.version > rival.version
        return rival is None or self.stamp > rival.stamp


class Link(NamedTuple):
    """Such as latest.pt, which leads to a save."""

    time: int
    name: str
    target: str


class Run(NamedTuple):
    began: int = 0
    job: str = ""
    attempt: str = ""
    owners: Iterable[str] = ()


def this_job() -> str:
    return os.environ.get("DLRUN_JOB_ID", "")


def note_save(path: str) -> None:
    """Takes a real path, which a link in a side copy may have led to the main one."""
    if name := _name_of(path):
        rank = "" if os.path.isdir(path) else os.environ.get("RANK", "")
        _add(Save(name, time.time_ns(), this_job(), os.environ.get("DLRUN_ATTEMPT", ""), rank))


def adopt(files: Iterable[File]) -> None:
    """They have come from a node that is gone, and are this one's own from now on."""
    for save, modified in {file.save: file.stamp[0] for file in sorted(files, key=lambda it: it.stamp)}.items():
        _add(Save(save, modified))


def _name_of(path: str) -> str:
    copies = os.path.realpath(os.path.dirname(TOP)) + "/"
    return path[len(copies) :].partition("/")[2] if path.startswith(copies) else ""


def _add(save: Save) -> None:
    with contextlib.suppress(OSError), open(f"{STORE}/saves", "a") as saves:
        saves.write("\n" + json.dumps(save[:5]))


def _read(name: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(f"{STORE}/{name}") as file:
        return file.read()
    return ""


def _write(name: str, value: object) -> None:
    with open(f"{STORE}/{name}.new", "w") as file:
        json.dump(value, file)
    os.replace(file.name, f"{STORE}/{name}")


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError):  # A kill or a power cut may have left a part.
        return json.loads(text)
    return []


def own_id() -> str:
    return _read("id")


def stamp(name: str) -> list[int]:
    return stamp_of(f"{TOP}/{name}")


def last_run() -> Run:
    return Run(*_parse(_read("run")))


def note_run(owners: list[str]) -> None:
    _write("run", Run(time.time_ns(), this_job(), os.environ.get("DLRUN_ATTEMPT", ""), owners))


def read_replicas() -> dict[str, File]:
    """Those that no rank has written over since."""
    return {it.name: it for it in map(File._make, _parse(_read("replicas"))) if it.stamp == stamp(it.name)}


def write_replicas(files: Iterable[File]) -> None:
    _write("replicas", list(files))


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Two jobs may share a copy."""
    with open(f"{STORE}/replicas.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _series_of(names: list[str]) -> str:
    """Of names in the order of their saves, which differ only in numbers. Empty unless each has followed the last."""
    changes = sum(before != after for before, after in zip(names, names[1:]))
    if changes >= len(set(names)):  # They take turns, like expert0.pt and expert1.pt.
        return ""
    columns = zip(*(re.split(f"({NUMBER})", name) for name in set(names)))
    return "".join(re.escape(texts[0]) if len(set(texts)) == 1 else NUMBER for texts in columns)


def read_saves() -> dict[str, Save]:
    """Only a number that changes within a job is a step. One that stays may name a run, as in seed1/last.pt."""
    notes = [Save(*fields) for fields in map(_parse, _read("saves").splitlines()) if fields]
    groups = collections.defaultdict(list)
    for save in notes:
        groups[save.job, save.rank, re.sub(NUMBER, "0", save.name)].append(save)
    series = {}
    for group in groups.values():
        pattern = _series_of([save.name for save in group]) if group[0].job else ""
        series.update({save: pattern or re.escape(save.name) for save in group})
    counts = collections.Counter(save._replace(time=0) for save in notes)
    last = {save.name: save for save in notes}
    return {name: it._replace(number=counts[it._replace(time=0)], series=series[it]) for name, it in last.items()}


def newest_of(saves: Iterable[Save]) -> list[Save]:
    last_of_each = {save.series: save for save in sorted(saves, key=lambda it: it.time)}.values()
    return [save for save in last_of_each if not any(other.follows(save) for other in last_of_each)]


def list_newest() -> list[Save]:
    replicas = read_replicas()
    return newest_of(save for save in read_saves().values() if save.name not in replicas and stamp(save.name))


def list_own_files(saves: Iterable[Save]) -> list[File]:
    """Give it every node's saves, since only one of those that write a folder together takes note of it."""
    noted, replicas, run, owner = read_saves(), read_replicas(), last_run(), own_id()
    files = []
    for save in saves:
        for rest in files_of(f"{TOP}/{save.name}"):
            if (name := save.name + rest) in replicas or not (found := stamp(name)):
                continue
            if rest:
                version = save.version if (save.job, save.attempt) == run[1:3] and found[0] > run.began else []
            else:
                version = noted[name].version if name in noted else []
            files.append(File(name, found, save.name, version, owner))
    return files


def list_links(save: str) -> list[Link]:
    """Those beside the save or above it that lead to it, into it, or to a folder of it."""
    links, folder = [], save
    while folder:
        folder = os.path.dirname(folder)
        with contextlib.suppress(OSError):
            for entry in [it for it in os.scandir(f"{TOP}/{folder}") if it.is_symlink()]:
                name, target = os.path.join(folder, entry.name), _name_of(os.path.realpath(entry.path))
                if target not in ("", name) and os.path.commonpath([save, target]) in (save, target):
                    made = entry.stat(follow_symlinks=False).st_mtime_ns
                    links.append(Link(made, name, os.path.relpath(target, folder or ".")))
    return links


def make_links(links: Iterable[Link]) -> None:
    for link in {it.name: it for it in sorted(links)}.values():
        path = f"{TOP}/{link.name}"
        is_free = os.path.islink(path) or not os.path.exists(path)
        if is_free and os.path.realpath(path) != os.path.realpath(f"{os.path.dirname(path)}/{link.target}"):
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(link.target, path)
            os.utime(path, ns=(link.time, link.time), follow_symlinks=False)


def set_aside(name: str) -> str:
    """Returns the folder that it is then in."""
    folder = f"{MAIN_COPY}.set-aside/{time.strftime('%Y%m%d-%H%M')}"
    place = f"{folder}/{name}"
    while os.path.lexists(place):
        place += "~"
    os.makedirs(os.path.dirname(place), exist_ok=True)
    shutil.move(f"{TOP}/{name}", place)
    return folder
