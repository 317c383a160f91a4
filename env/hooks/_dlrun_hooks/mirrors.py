"""Under --sync, a mirror is a whole copy of a checkpoint, for when a node that has written it is lost.

Mirrors lie beside the copy, in NAME.mirrors/KEEPER/SAVE/, where the script does not see them. KEEPER is the process
that renews them (mirror_keeper.py), and it holds the lock there. The next program to start takes over those of one
that has ended. Each SAVE has the checkpoint under files/, and an index.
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
from collections.abc import Callable
from shutil import move, rmtree  # The Trainer's hook replaces rmtree at times.
from typing import Any, NamedTuple

from . import node_saves
from .agent import warn
from .file_server import files_of
from .node_saves import MAIN_COPY, NUMBER, TOP, File, Link, Save

Gather = Callable[[str, object], "list[Any]"]  # Gives each store's value for a phase.

_FOLDER = MAIN_COPY + ".mirrors"
_RANDOM_STATE = re.compile(r"/(rng_state|random_states)[^/]*$")  # Transformers and Accelerate resume without it.


class Mirror(NamedTuple):
    save: Save
    files: list[File]
    links: list[Link]

    @staticmethod
    def from_fields(fields: list[Any]) -> Mirror:
        return Mirror(Save(*fields[0]), [File(*it) for it in fields[1]], [Link(*it) for it in fields[2]])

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


def folder_of(save: str) -> str:
    return f"{own_folder()}/{hashlib.sha256(os.fsencode(save)).hexdigest()[:12]}"


def _read(folder: str) -> Mirror | None:
    with contextlib.suppress(OSError, ValueError), open(f"{folder}/index") as index:
        return Mirror.from_fields(json.load(index))
    return None


def _list(keeper: str) -> list[tuple[str, Mirror]]:
    return [(it, mirror) for it in glob.glob(f"{glob.escape(keeper)}/*") if (mirror := _read(it))]


def list_own() -> dict[str, Mirror]:
    return {mirror.save.name: mirror for _, mirror in _list(own_folder())} if os.path.isdir(_FOLDER) else {}


def install(folder: str, save: str) -> None:
    """The former one stays until this has its place, under a name that is still taken over."""
    former = folder_of(save) + "-former"
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder_of(save), former)
    os.rename(folder, folder_of(save))
    rmtree(former, ignore_errors=True)


def remove(save: str) -> None:
    os.remove(f"{folder_of(save)}/index")
    rmtree(folder_of(save))


def _take_over() -> None:
    if not os.path.isdir(_FOLDER):
        return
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


def restore(owners: list[str], gather: Gather) -> None:
    """Puts each checkpoint back that has lost a node, and sets aside what is left of later ones."""
    _take_over()
    own = list_own()
    offers = zip(owners, gather("mirrors", list(own.values())))
    kept = [(Mirror.from_fields(fields), keeper) for keeper, each in offers for fields in each]
    by_save = {mirror.save: (mirror, keeper) for mirror, keeper in kept}
    newest = [by_save[save] for save in node_saves.newest_of(by_save)]
    wanted = [(mirror, keeper) for mirror, keeper in newest if mirror.needed_owners() - set(owners)]
    mirrored = {file.name: file.stamp for mirror, _ in newest for file in mirror.files}
    newer = {save: is_torn for it, _ in wanted for save, is_torn in _find_newer(it, mirrored, owners).items()}
    whole = {save for each in gather("whole", [it for it in newer if not newer[it]]) for save in each}
    for save in newer.keys() - whole:
        set_torn_save_aside(save)
    for mirror, keeper in wanted:
        if keeper == node_saves.own_id() and mirror.save.name not in whole:
            _put_back(mirror)
    for save, mirror in own.items():
        if mirror.needed_owners() - set(owners):
            remove(save)


def set_torn_save_aside(save: str) -> None:
    warn(f"a part of '{save}' was lost with its node, so the rest is now in {node_saves.set_aside(save)}")


def _find_newer(mirror: Mirror, mirrored: dict[str, list[int]], owners: list[str]) -> dict[str, bool]:
    """This node's saves like the mirror's and after it, and whether each is torn, as a lost node had a part in it."""
    own_id, replicas, run = node_saves.own_id(), node_saves.read_replicas(), node_saves.last_run()
    since = max((file.stamp[0] for file in mirror.files if file.owner == own_id), default=mirror.save.time)
    had_lost_node = not mirror.needed_owners().difference(owners).isdisjoint(run.owners)
    parts = {file.name[len(file.save) :] for file in mirror.needed_files()}
    newer = {}
    for save in _find_alike(mirror.save.name):
        stamps = {rest: node_saves.stamp(save + rest) for rest in files_of(f"{TOP}/{save}")}
        times = {rest: stamp[0] for rest, stamp in stamps.items() if stamp and stamp != mirrored.get(save + rest)}
        if any(at > since for at in times.values()):
            # What was there when the last run began was then given to every node.
            own_parts = {rest for rest, at in times.items() if at > run.began and save + rest not in replicas}
            newer[save] = had_lost_node and bool(own_parts) and not parts <= own_parts
    return newer


def _find_alike(save: str) -> list[str]:
    paths = glob.glob(f"{glob.escape(TOP)}/{re.sub(NUMBER, '[0-9]*', glob.escape(save))}")
    return [name for it in paths if re.split(NUMBER, name := it[len(TOP) + 1 :]) == re.split(NUMBER, save)]


def _put_back(mirror: Mirror) -> None:
    with node_saves.locked():
        replicas, save = node_saves.read_replicas(), mirror.save
        noted = node_saves.read_saves().get(save.name)
        if noted and noted.version == save.version and os.path.isfile(f"{TOP}/{save.name}"):
            return  # Each node has a state of its own there.
        node_saves.write_replicas(file for file in replicas.values() if file.save != save.name)
        node_saves.adopt(mirror.files)
        for file in mirror.files:
            target = f"{TOP}/{file.name}"
            if node_saves.stamp(file.name) == file.stamp:
                continue
            if file.name not in replicas and os.path.lexists(target):
                warn(f"'{file.name}' is older than a lost node's, and is now in {node_saves.set_aside(file.name)}")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            move(f"{folder_of(save.name)}/files/{file.name}", target)
        node_saves.make_links(mirror.links)
    warn(f"a node that has saved '{save.name}' is not in the job, so that checkpoint comes from its second copy")
