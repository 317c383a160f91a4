"""Under --sync, a mirror is a whole copy of a series' newest checkpoint, for when a node that has written it is lost.

Mirrors lie beside the copy, in NAME.mirrors/KEEPER/SERIES/, where the script does not see them. KEEPER is the process
that renews them (mirror_keeper.py), and it holds the lock there. The next program to start takes over those of one
that has ended. Each SERIES has the checkpoint under files/, and an index.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from shutil import move, rmtree  # The Trainer's hook replaces rmtree at times.
from typing import Any, NamedTuple

from . import node_saves
from .agent import warn
from .file_server import files_of
from .node_saves import MAIN_COPY, STORE, TOP, File, Save, series_of

Gather = Callable[[str, object], "list[Any]"]  # Gives each store's value for a phase.

_FOLDER = MAIN_COPY + ".mirrors"
_RANDOM_STATE = re.compile(r"/(rng_state|random_states)[^/]*$")  # Transformers and Accelerate resume without it.


class Mirror(NamedTuple):
    save: Save
    files: list[File]

    @staticmethod
    def from_fields(fields: list[Any]) -> Mirror:
        return Mirror(Save(*fields[0]), [File(*it) for it in fields[1]])

    @property
    def series(self) -> str:
        return series_of(self.save.name)

    def needed_files(self) -> list[File]:
        return [file for file in self.files if not _RANDOM_STATE.search(file.name)]

    def needed_owners(self) -> set[str]:
        return {file.owner for file in self.needed_files()}


@functools.lru_cache(maxsize=None)
def own_folder() -> str:
    folder = f"{_FOLDER}/{os.urandom(4).hex()}"
    with node_saves.locked():
        os.makedirs(folder)
        fcntl.lockf(os.open(f"{folder}/lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)  # No fork inherits this kind.
    return folder


def folder_of(series: str) -> str:
    return f"{own_folder()}/{hashlib.sha256(os.fsencode(series)).hexdigest()[:8]}"


def _read(folder: str) -> Mirror | None:
    with contextlib.suppress(OSError, ValueError), open(f"{folder}/index") as index:
        return Mirror.from_fields(json.load(index))
    return None


def _list_series(keeper: str) -> list[tuple[str, Mirror]]:
    return [(it, mirror) for it in glob.glob(f"{glob.escape(keeper)}/*") if (mirror := _read(it))]


def list_own() -> dict[str, Mirror]:
    return {mirror.series: mirror for _, mirror in _list_series(own_folder())}


def install(folder: str, series: str) -> None:
    """The former one stays until this has its place, under a name that is still taken over."""
    former = folder_of(series) + "-former"
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder_of(series), former)
    os.rename(folder, folder_of(series))
    rmtree(former, ignore_errors=True)


def remove(series: str) -> None:
    os.remove(f"{folder_of(series)}/index")
    rmtree(folder_of(series))


def _take_over() -> dict[str, Mirror]:
    if not os.path.isdir(_FOLDER):
        return {}
    keepers = set(glob.glob(f"{glob.escape(_FOLDER)}/*")) - {own_folder()}
    with node_saves.locked():
        for keeper in keepers:
            with contextlib.suppress(OSError), open(f"{keeper}/lock", "w") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for folder, mirror in _list_series(keeper):
                    rival = _read(folder_of(mirror.series))
                    if rival is None or rival.save.time < mirror.save.time:
                        install(folder, mirror.series)
                rmtree(keeper)
    return list_own()


def restore(owners: list[str], gather: Gather) -> None:
    """Puts each checkpoint back that has lost a node, unless there is a newer one that is whole."""
    own = _take_over()
    offers = gather("mirrors", list(own.values()))
    by_age = sorted(
        ((Mirror.from_fields(it), keeper) for keeper, each in zip(owners, offers) for it in each),
        key=lambda it: it[0].save.time,
    )
    newest = {mirror.series: (mirror, keeper) for mirror, keeper in by_age}
    wanted = [it for it in newest.values() if it[0].needed_owners() - set(owners)]
    newer = {mirror.series: _find_newer(mirror, owners) for mirror, _ in wanted}
    outdated = gather("outdated", [series for series, saves in newer.items() if not all(saves.values())])
    for mirror, keeper in wanted:
        if not any(mirror.series in each for each in outdated):
            for save in newer[mirror.series]:
                warn(f"a part of '{save}' was lost with its node, so the rest is now in {node_saves.set_aside(save)}")
            if keeper == node_saves.read("id"):
                _put_back(mirror)
        if mirror.series in own:
            remove(mirror.series)
    if len(owners) > 1 or os.path.exists(f"{STORE}/group"):
        with open(f"{STORE}/group", "w") as group:
            json.dump([time.time_ns(), owners], group)


def _find_newer(mirror: Mirror, owners: list[str]) -> dict[str, bool]:
    """This node's saves in the series since the mirror's, and whether each is torn, as a lost node had a part in it."""
    own_id, replicas = node_saves.read("id"), node_saves.read_replicas()
    mirrored = max((file.stamp[0] for file in mirror.files if file.owner == own_id), default=mirror.save.time)
    began, group = 0, []
    with contextlib.suppress(ValueError):
        began, group = json.loads(node_saves.read("group"))
    had_lost_node = not mirror.needed_owners().difference(owners).isdisjoint(group)
    # What was there when the last program began was then given to every node.
    shared = mirrored if mirror.save.is_fetched else max(mirrored, began)
    known = {file.name: file.stamp for file in mirror.files}
    parts = {file.name[len(file.save) :] for file in mirror.needed_files()}
    newer = {}
    for save in _find_series(mirror.series):
        stamps = {rest: node_saves.stamp(save + rest) for rest in files_of(f"{TOP}/{save}")}
        times = {rest: stamp[0] for rest, stamp in stamps.items() if stamp and stamp != known.get(save + rest)}
        if any(at > mirrored for at in times.values()):
            own_parts = {rest for rest, at in times.items() if at > shared and save + rest not in replicas}
            newer[save] = had_lost_node and bool(own_parts) and not parts <= own_parts
    return newer


def _find_series(series: str) -> Iterable[str]:
    paths = glob.glob(f"{glob.escape(TOP)}/{glob.escape(series).replace('0', '[0-9]*')}")
    return [name for path in paths if series_of(name := path[len(TOP) + 1 :]) == series]


def _put_back(mirror: Mirror) -> None:
    with node_saves.locked():
        replicas, save = node_saves.read_replicas(), mirror.save
        noted = node_saves.read_saves().get(save.name)
        if noted and noted.job == save.job and os.path.isfile(f"{TOP}/{save.name}"):
            return  # Each node has a state of its own there.
        node_saves.write_replicas(file for file in replicas.values() if file.save != save.name)
        node_saves.adopt(save.name)
        for file in mirror.files:
            target = f"{TOP}/{file.name}"
            if node_saves.stamp(file.name) == file.stamp:
                continue
            if file.name not in replicas and os.path.lexists(target):
                warn(f"'{file.name}' is older than a lost node's, and is now in {node_saves.set_aside(file.name)}")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            move(f"{folder_of(mirror.series)}/files/{file.name}", target)
    warn(f"a node that has saved '{save.name}' is not in the job, so that checkpoint comes from its second copy")
