"""Under --sync, on nodes that share no disk, gives every node the newest checkpoints before the script looks for them.

Otherwise rank 0 would resume while the others began at step 0. It happens within init_process_group, where one
rank of each node tells the others through PyTorch's store what it has. The copy's store keeps two lists for this:
"saves" has what was saved on this node, and "replicas" has what was brought here and may be replaced or removed.
"""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .agent import Connection, warn
from .patching import wrap
from .transfer import Offer, Transfer, files_of

_WAIT_FOR_COPY = datetime.timedelta(days=1)  # A rank that fails meanwhile ends the attempt.

_top, _store_folder = os.environ["DLRUN_SYNC_TOP"], os.environ["DLRUN_SYNC_STORE"]
_has_run = False


class _File(NamedTuple):
    """A part of a save. Both names are relative to the copy."""

    name: str
    stamp: list[int]  # Its time and size; empty if it is not there.
    save: str
    job: str | None  # That has made it.
    owner: str  # The id of the store where that was.


def note_save(path: str) -> None:
    """Takes a real path, which a link in a side copy may have led to the main one."""
    copies = os.path.realpath(os.path.dirname(_top)) + "/"
    name = path[len(copies) :].partition("/")[2]
    if path.startswith(copies) and name:
        _add_save(name, os.environ.get("DLRUN_JOB_ID"))


def install(distributed: Any) -> None:
    if not distributed.is_available():
        return

    @wrap(distributed.distributed_c10d, "_update_default_pg")
    def update_default_group(update: Callable[[Any], None], group: Any) -> None:
        global _has_run
        update(group)
        if group is None or _has_run or int(os.environ.get("GROUP_WORLD_SIZE", 1)) == 1:
            return
        _has_run = True
        with Connection() as agent:
            if agent.is_open and (group.size(), group.rank()) == (agent.world_size, agent.rank):
                _Exchange(distributed.distributed_c10d._get_default_store(), agent.rank, agent.first_host()).run()


def _read(name: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(f"{_store_folder}/{name}") as file:
        return file.read()
    return ""


def _stamp(name: str) -> list[int]:
    with contextlib.suppress(OSError):
        status = os.stat(f"{_top}/{name}")
        return [status.st_mtime_ns, status.st_size]
    return []


def _add_save(name: str, job: str | None) -> None:
    with contextlib.suppress(OSError), open(f"{_store_folder}/saves", "a") as saves:
        saves.write("\n" + json.dumps([name, job]))


def _read_saves() -> dict[str, str]:
    """The job that has made each."""
    saves = {}
    for line in _read("saves").splitlines():
        with contextlib.suppress(ValueError):  # A kill may have cut it short.
            name, job = json.loads(line)
            saves[name] = job
    return saves


def _read_replicas() -> dict[str, _File]:
    """Those that no rank has written over since."""
    with contextlib.suppress(ValueError):
        files = [_File(*fields) for fields in json.loads(_read("replicas"))]
        return {file.name: file for file in files if file.stamp == _stamp(file.name)}
    return {}


def _write_replicas(files: list[_File]) -> None:
    with open(f"{_store_folder}/replicas", "w") as listing:
        json.dump(files, listing)


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """Some of the nodes may share a home."""
    with open(f"{_store_folder}/replicas.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _adopt_replicas(owners: list[str]) -> None:
    """One from a node that is no longer in the job may be all that is left of its checkpoint."""
    replicas = list(_read_replicas().values())
    for save, job in {(file.save, file.job) for file in replicas if file.owner not in owners}:
        _add_save(save, job)
    _write_replicas([file for file in replicas if file.owner in owners])


def _newest_of_each_series(saves: Iterable[str]) -> list[str]:
    by_age = sorted((stamp, name) for name in saves if (stamp := _stamp(name)))
    return list({re.sub("[0-9]+", "", name): name for _, name in by_age}.values())


class _Exchange:
    def __init__(self, store: Any, rank: int, first_host: str) -> None:
        self._store = store
        self._first_host = first_host
        self._node, self._nodes = int(os.environ["GROUP_RANK"]), int(os.environ["GROUP_WORLD_SIZE"])
        # A shell script may run several programs in one attempt.
        self._prefix = f"dlrun/replicas/{store.add(f'dlrun/replicas/rounds/{rank}', 1)}"

    def run(self) -> None:
        done = f"{self._prefix}/done/{self._node}"
        if self._store.add(f"{self._prefix}/ranks/{self._node}", 1) > 1:
            self._store.wait([done], _WAIT_FOR_COPY)
        elif self._are_apart(own_id := _read("id")):
            self._exchange_files(self._list_own_files(self._gather("id", own_id)))
        else:
            self._store.set(done, "")

    def _are_apart(self, own_id: str) -> bool:
        """With a few requests from each node, since a large cluster shares its home."""
        first_id = self._store.compare_set(f"{self._prefix}/first", "", own_id).decode()
        self._store.add(f"{self._prefix}/others", int(first_id != own_id))
        if self._store.add(f"{self._prefix}/counted", 1) == self._nodes:
            self._store.set(f"{self._prefix}/all", "")
        self._store.wait([f"{self._prefix}/all"], self._store.timeout)
        return bool(self._store.add(f"{self._prefix}/others", 0))

    def _gather(self, phase: str, value: object) -> list[Any]:
        keys = [f"{self._prefix}/{phase}/{node}" for node in range(self._nodes)]
        self._store.set(keys[self._node], json.dumps(value))
        self._store.wait(keys, _WAIT_FOR_COPY)
        return [json.loads(self._store.get(key)) for key in keys]

    def _own_address(self) -> str:
        family, kind, _, _, address = socket.getaddrinfo(self._first_host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # It sends nothing.
            return self._first_host if self._node == 0 else str(probe.getsockname()[0])

    def _list_own_files(self, owners: list[str]) -> dict[str, _File]:
        """Of every node's saves, since only one of those that write a folder together takes note of it."""
        with _locked():
            _adopt_replicas(owners)
            saves, replicas = _read_saves(), _read_replicas()
        newest = {name: saves[name] for name in _newest_of_each_series(set(saves) - set(replicas))}
        own = {}
        for save, job in {name: job for each in self._gather("saves", newest) for name, job in each.items()}.items():
            for rest in files_of(f"{_top}/{save}"):
                if (name := save + rest) not in replicas:
                    own[name] = _File(
                        name, _stamp(name), save, saves.get(save, job if rest else None), owners[self._node]
                    )
        return own

    def _exchange_files(self, own: dict[str, _File]) -> None:
        with contextlib.closing(Transfer(self._prefix)) as transfer:
            served = transfer.serve([f"{_top}/{name}" for name in own], self._own_address())
            wanted: dict[str, tuple[_File, Offer, str]] = {}
            for fields, files in self._gather("files", [served, list(own.values())]):
                offer = Offer(*fields)
                for path, file in zip(offer.paths, map(_File._make, files)):
                    rival = wanted[file.name][0] if file.name in wanted else own.get(file.name)
                    # The nodes of one job may each keep a state of their own under one name.
                    if rival is None or (file.job != rival.job and file.stamp > rival.stamp):
                        wanted[file.name] = (file, offer, path)
            with _locked():
                _bring(wanted)
            self._gather("done", "")


def _bring(wanted: dict[str, tuple[_File, Offer, str]]) -> None:
    replicas = _read_replicas()
    missing = [name for name, (file, *_) in wanted.items() if file.stamp != _stamp(name)]
    for name in set(replicas) - set(wanted):
        os.remove(f"{_top}/{name}")
        if "/" in name:
            with contextlib.suppress(OSError):  # A script may take an empty folder for a checkpoint.
                os.rmdir(os.path.dirname(f"{_top}/{name}"))
    _write_replicas([*replicas.values(), *(wanted[name][0] for name in missing)])
    aside = f"{os.path.splitext(_store_folder)[0]}.set-aside/{time.strftime('%Y%m%d-%H%M%S')}"
    for name in missing:
        warn("the nodes share no disk, so each is given the newest checkpoints of the others")
        file, offer, path = wanted[name]
        partial, target = f"{_store_folder}/replica", f"{_top}/{name}"
        Transfer.receive(offer, path, partial)
        os.utime(partial, ns=(file.stamp[0], file.stamp[0]))
        if name not in replicas and os.path.lexists(target):
            os.makedirs(os.path.dirname(f"{aside}/{name}"), exist_ok=True)
            shutil.move(target, f"{aside}/{name}")
            warn(f"another node has a newer '{name}', so the older one is now in {aside}")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(partial, target)
