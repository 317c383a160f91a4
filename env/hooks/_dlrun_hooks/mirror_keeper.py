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
from .choice import Report, as_available, choose
from .file_server import Address, FileServer, ask, receive, stamp_of
from .manifests import Link, Manifest, Save, newest_of
from .node_saves import STORE, TOP, path_of
from .replicas import find_missing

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
        report = node_saves.report(question[1], {})
        if any(Backup(os.path.realpath(path_of(name))).exists() for name in report.in_copy):
            return None  # The script is writing into it.
        server.paths.update({name: path_of(name) for name in report.in_copy})
        return report

    server = FileServer(host, answer)
    return server


def start(stores: dict[str, Address], chosen: list[Manifest]) -> None:
    """`chosen` is what every node has just been given."""
    threading.Thread(target=_Keeper(stores, chosen).run, name="dlrun mirrors", daemon=True).start()


class _BusyError(Exception):
    pass


class _Keeper:
    def __init__(self, stores: dict[str, Address], chosen: list[Manifest]) -> None:
        self._stores = stores
        self._partial = f"{mirrors.own_folder()}/.partial"
        self._fetched: dict[str, Manifest] = {}  # What is whole in there.
        # A folder that the script saves over, or prunes on each node, may be whole nowhere before the next mirror.
        at_risk = [it for it in chosen if it.has_shards or (it.is_folder and not it.save.series)]
        last_job = max(chosen, key=lambda it: it.save.time).save.job if chosen else ""
        self._resumed = [it for it in at_risk if it.save.job == last_job]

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
            noted = [Save(*it) for each in self._ask_all("saves") for it in each]
            saves = newest_of([*noted, *(it.save for it in self._resumed)])
            planned, reports = self._plan(saves)
            kept = mirrors.list_own()
            new = [it for name, it in planned.items() if name not in kept or kept[name].files != it.files]
            self._check_room(new)
            for manifest in new:
                self._fetch(manifest, reports)
            if self._ask_all("changes") == changes:
                break
        for manifest in new:
            mirrors.install(self._folder_of(manifest), manifest.save.name)
        for name in kept.keys() - planned.keys():
            mirrors.remove(name)
        return changes

    def _plan(self, saves: list[Save]) -> tuple[dict[str, Manifest], list[Report]]:
        """Nothing that this node can read in full without a mirror, as on a shared disk."""
        fresh = {save.name for save in saves if (save.job, save.attempt) == node_saves.this_attempt()}
        resumed = [it for it in self._resumed if it.save.name in {save.name for save in saves} - fresh]
        names = fresh | {it.save.name for it in resumed}
        answers = self._ask_all("report", {save.name: save.job for save in saves if save.name in names})
        if None in answers:
            raise _BusyError
        reports = [Report.from_fields(it) for it in answers]
        self._resumed = resumed = [it for it in resumed if as_available(it, reports)]
        saved = [it for it in choose([], reports).chosen if it.save.name in fresh]
        saved = [it for it in saved if set(find_missing(it)) & set(it.needed_files())]
        return {it.save.name: it for it in [*saved, *resumed]}, reports

    def _check_room(self, new: list[Manifest]) -> None:
        size = sum(file.stamp[1] for manifest in new for file in manifest.files)
        if disk_usage(TOP).free < size * (1 + _ROOM_FOR_SAVES):
            raise OSError(f"the disk of {TOP} on {os.environ.get('DLRUN_HOST')} has too little room")

    def _folder_of(self, manifest: Manifest) -> str:
        return f"{self._partial}/{os.path.basename(mirrors.folder_of(manifest.save.name))}"

    def _fetch(self, manifest: Manifest, reports: list[Report]) -> None:
        """Also this node's own files. With a hard link to one, the script's next save would write into the mirror."""
        save, folder = manifest.save.name, self._folder_of(manifest)
        if self._fetched.pop(save, None) != manifest:
            rmtree(folder, ignore_errors=True)
            own_first = sorted(reports, key=lambda it: it.owner != node_saves.own_id())
            for file in manifest.one_of_each_name():
                source = next((it.owner for it in own_first if it.has(file)), file.owner)
                receive(self._stores[source], file.name, f"{folder}/files/{file.name}", file.stamp)
                overwrite.flush(f"{folder}/files/{file.name}")
        # A script makes its link after the save.
        links = tuple(Link(*it) for each in self._ask_all("links", save) for it in each)
        with open(f"{folder}/manifest", "w") as written:
            json.dump(manifest._replace(links=links), written)
        self._fetched[save] = manifest
