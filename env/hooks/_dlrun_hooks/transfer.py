"""Brings a checkpoint from rank 0's node to the nodes that lack it, where they share no disk.

Rank 0 puts an offer into PyTorch's store and goes on, so it waits for nobody. A node that lacks the checkpoint calls
it. The copy is hidden, and removed after the load: no framework would prune it, and a later job could take it for its
own.
"""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .file_server import Address, FileServer, ask, files_of, receive
from .groups import Group

_FOLDER = ".dlrun-fetched"
_WAIT_FOR_OFFER = datetime.timedelta(minutes=5)

_calls = itertools.count()


class Offer(NamedTuple):
    paths: Sequence[str] = ()
    given: str = ""  # The one that rank 0's script has named.
    address: Sequence[Any] = ()


class Transfer:
    """Make one for each training in every rank of the job. Rank 0 calls `offer`, and the others may `fetch`."""

    def __init__(self) -> None:
        self._key = f"dlrun/checkpoints/{next(_calls)}"
        self._agreements = itertools.count()
        self._offer: Offer | None = None
        self._server: FileServer | None = None
        self._folder = ""

    def agree_on(self, given: str | None, group: Group, stamp: Callable[[str], str]) -> str | None:
        """Each node's script has searched its own disk. Rank 0's find counts, and another's only if it has none."""
        store, prefix = self._store(), f"{self._key}/agreements/{next(self._agreements)}"
        keys = [f"{prefix}/{member}" for member in range(group.size)]
        own = os.path.relpath(given) if given else ""
        if group.member == 0 and not (own and stamp(own)):
            store.wait(keys[1:], store.timeout)
            found = dict.fromkeys(json.loads(store.get(key)) for key in keys[1:])
            store.set(keys[0], json.dumps(next((it for it in found if it and stamp(it)), own)))
        else:
            store.set(keys[group.member], json.dumps(own))
        agreed: str = json.loads(store.get(keys[0]))
        return given if agreed == own else agreed or None

    def offer(self, paths: Sequence[str], given: str, host: str) -> None:
        def list_files(index: int) -> list[str]:
            names = files_of(paths[index])
            server.paths.update({paths[index] + name: paths[index] + name for name in names})
            return names

        self._offer = Offer()
        with contextlib.suppress(OSError):  # The others will find that there is nothing to fetch.
            if paths:
                self._server = server = FileServer(host, list_files)
                self._offer = Offer(paths, given, server.address)
        self._store().set(self._key, json.dumps(self._offer))

    def offered(self) -> Offer:
        if self._offer is None:
            self._offer = Offer()
            with contextlib.suppress(RuntimeError):
                self._store().wait([self._key], _WAIT_FOR_OFFER)
                self._offer = Offer(*json.loads(self._store().get(self._key)))
        return self._offer

    def fetch(self, path: str, directory: str) -> str:
        """Returns a copy in `directory` that also has this node's own files, such as its ranks' random states."""
        offer = self.offered()
        address = Address(*offer.address)
        self._folder = os.path.join(os.path.abspath(directory), _FOLDER)
        own = os.path.join(self._folder, address.token[:8])
        copy = os.path.join(own, os.path.basename(path))
        os.makedirs(self._folder, exist_ok=True)
        with open(os.path.join(self._folder, "lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One rank fetches for its node.
            if not os.path.exists(own):
                for name in set(os.listdir(self._folder)) - {"lock"}:  # What a kill has left.
                    shutil.rmtree(os.path.join(self._folder, name))
                partial = os.path.join(self._folder, "partial", os.path.basename(path))
                for name in ask(address, offer.paths.index(path)):
                    receive(address, path + name, partial + name)
                for name in set(files_of(path)) - set(files_of(partial)):
                    os.makedirs(os.path.dirname(partial + name), exist_ok=True)
                    os.symlink(path + name, partial + name)
                os.rename(os.path.dirname(partial), own)
        return copy

    def close(self) -> None:
        """Call once every rank has loaded the checkpoint, or never will."""
        if server := self._server:
            self._server = None
            server.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = ""

    @staticmethod
    def _store() -> Any:
        return sys.modules["torch.distributed"].distributed_c10d._get_default_store()
