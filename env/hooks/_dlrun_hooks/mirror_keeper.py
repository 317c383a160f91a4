"""Renews a node's mirrors (mirrors.py) in a thread of one rank, while the job trains.

Two nodes do so, and each fetches whole checkpoints from all that have written them. So any one node may be lost.
"""

from __future__ import annotations

import json
import os
import threading
import time
from shutil import disk_usage, rmtree
from typing import Any

from . import mirrors, node_saves, overwrite
from .agent import warn
from .backups import Backup
from .file_server import Address, FileServer, ask, receive, stamp_of
from .mirrors import Mirror
from .node_saves import STORE, TOP, File, Link, Save

KEEPERS = 2

_SHORTEST_PAUSE = 1
_PAUSE_PER_SECOND_OF_WORK = 4  # The network and the disks are the training's.
_ROOM_FOR_SAVES = 2  # Times the checkpoint's size, beside its mirror.
_MOST_TRIES = 3


def serve(host: str) -> FileServer:
    """For the keepers, until this process ends."""

    def answer(question: list[Any]) -> object:
        if question[0] == "changes":
            return stamp_of(f"{STORE}/saves")
        if question[0] == "saves":
            return node_saves.list_newest()
        if question[0] == "links":
            return node_saves.list_links(question[1])
        files = node_saves.list_own_files(Save(*it) for it in question[1])
        if any(Backup(os.path.realpath(f"{TOP}/{file.name}")).exists() for file in files):
            return None  # The script is writing into it.
        server.paths.update({file.name: f"{TOP}/{file.name}" for file in files})
        return files

    server = FileServer(host, answer)
    return server


def start(stores: dict[str, Address], saves: list[Save]) -> None:
    """`saves` are the newest ones, which every node has just been given."""
    for save in mirrors.list_own().keys() - {save.name for save in saves}:
        mirrors.remove(save)
    threading.Thread(target=_Keeper(stores).run, name="dlrun mirrors", daemon=True).start()


class _BusyError(Exception):
    pass


class _Keeper:
    def __init__(self, stores: dict[str, Address]) -> None:
        self._stores = stores
        self._own_id = node_saves.own_id()
        self._partial = f"{mirrors.own_folder()}/.partial"
        self._fetched: dict[str, list[File]] = {}  # What is whole in there, by save.

    def run(self) -> None:
        mirrored, failures = None, 0
        while True:
            began = time.monotonic()
            try:
                if self._ask_all("changes") != mirrored:
                    mirrored = self._renew()
                failures = 0
            except ConnectionRefusedError:  # That node's rank has ended.
                return
            except _BusyError:
                pass
            except OSError as error:  # Once is usual, since a checkpoint may be pruned at any time.
                failures += 1
                if failures == _MOST_TRIES:
                    warn(f"the newest checkpoint has no second copy, and would be lost with its node: {error}")
            finally:
                rmtree(self._partial, ignore_errors=True)
            time.sleep(max(_SHORTEST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began)))

    def _ask_all(self, *question: object) -> list[Any]:
        return [ask(address, question) for address in self._stores.values()]

    def _renew(self) -> list[Any]:
        """Returns the changes that the mirrors then have. It tries to get a model and its optimizer of one step."""
        self._fetched.clear()
        for _ in range(_MOST_TRIES):
            changes = self._ask_all("changes")
            saves = node_saves.newest_of(Save(*it) for each in self._ask_all("saves") for it in each)
            planned = self._plan([save for save in saves if save.job == node_saves.this_job()])
            wanted = {it.save.name: it for it in planned if it.needed_owners() != {self._own_id}}
            kept = mirrors.list_own()
            new = [it for name, it in wanted.items() if name not in kept or kept[name].files != it.files]
            self._check_room(new)
            for mirror in new:
                self._fetch(mirror)
            if self._ask_all("changes") == changes:
                break
        for mirror in new:
            mirrors.install(self._folder_of(mirror), mirror.save.name)
        for name, mirror in kept.items():
            if name not in wanted and any(it.save.follows(mirror.save) for it in planned):
                mirrors.remove(name)
        return changes

    def _plan(self, saves: list[Save]) -> list[Mirror]:
        answers = self._ask_all("files", saves)
        if None in answers:
            raise _BusyError
        chosen: dict[str, File] = {}
        for file in (File(*it) for files in answers for it in files):
            if file.replaces(chosen.get(file.name)):
                chosen[file.name] = file
        planned = [Mirror(save, sorted(it for it in chosen.values() if it.save == save.name), []) for save in saves]
        return [mirror for mirror in planned if mirror.needed_owners()]

    def _check_room(self, new: list[Mirror]) -> None:
        size = sum(file.stamp[1] for mirror in new for file in mirror.files)
        if disk_usage(TOP).free < size * (1 + _ROOM_FOR_SAVES):
            raise OSError(f"the disk of {TOP} on {os.environ.get('DLRUN_HOST')} has too little room")

    def _folder_of(self, mirror: Mirror) -> str:
        return f"{self._partial}/{os.path.basename(mirrors.folder_of(mirror.save.name))}"

    def _fetch(self, mirror: Mirror) -> None:
        """Also this node's own files. With a hard link to one, the script's next save would write into the mirror."""
        folder = self._folder_of(mirror)
        if self._fetched.get(mirror.save.name) == mirror.files:
            return
        self._fetched.pop(mirror.save.name, None)
        rmtree(folder, ignore_errors=True)
        for file in mirror.files:
            target = f"{folder}/files/{file.name}"
            receive(self._stores[file.owner], file.name, target)
            if stamp_of(target) != file.stamp:
                raise OSError(f"'{file.name}' is saved anew before it can be copied")
            overwrite.flush(target)
        links = [Link(*it) for each in self._ask_all("links", mirror.save.name) for it in each]
        with open(f"{folder}/index", "w") as index:
            json.dump(mirror._replace(links=links), index)
        self._fetched[mirror.save.name] = mirror.files
