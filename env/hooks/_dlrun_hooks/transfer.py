"""Brings a checkpoint from rank 0's node to the nodes that lack it, where they share no disk.

Rank 0 puts an offer into PyTorch's store and goes on, so it waits for nobody. A node that lacks the checkpoint calls
it. The copy is hidden, and removed after the load: no framework would prune it, and a later job could take it for its
own.
"""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import hmac
import itertools
import json
import os
import shutil
import socket
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

_FOLDER = ".dlrun-fetched"
_WAIT_FOR_OFFER = datetime.timedelta(minutes=5)
_LONGEST_SILENCE = 120
_LONGEST_REQUEST = 8192
_PIECE = 1 << 20

_calls = itertools.count()


class Offer(NamedTuple):
    paths: Sequence[str] = ()
    given: str = ""  # The one that rank 0's script has named.
    host: str = ""
    port: int = 0
    token: str = ""


def files_of(checkpoint: str) -> list[str]:
    """Each follows the checkpoint's own path, so the one of a plain file is empty."""
    if not os.path.isdir(checkpoint):
        return [""] if os.path.exists(checkpoint) else []
    found = (os.path.join(folder, name) for folder, _, names in os.walk(checkpoint) for name in names)
    return [path[len(checkpoint) :] for path in found if os.path.isfile(path)]


class Transfer:
    """Make one for each training in every rank of the job. Rank 0 calls `offer`, and the others may `fetch`."""

    def __init__(self, key: str = "") -> None:
        self._key = key or f"dlrun/checkpoints/{next(_calls)}"
        self._offer: Offer | None = None
        self._listener: socket.socket | None = None
        self._folder = ""

    def offer(self, paths: Sequence[str], given: str, host: str) -> None:
        self._offer = Offer()
        with contextlib.suppress(OSError):  # The others will find that there is nothing to fetch.
            if paths:
                self._offer = self.serve(paths, host)._replace(given=given)
        self._store().set(self._key, json.dumps(self._offer))

    def serve(self, paths: Sequence[str], host: str) -> Offer:
        """Until `close`, to those who know the result."""
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        self._listener = socket.create_server(("", 0), family=family, dualstack_ipv6=family == socket.AF_INET6)
        self._listener.settimeout(None)
        offer = Offer(paths, "", host, self._listener.getsockname()[1], os.urandom(16).hex())
        threading.Thread(target=self._accept, args=(self._listener, offer), daemon=True).start()
        return offer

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
        self._folder = os.path.join(os.path.abspath(directory), _FOLDER)
        own = os.path.join(self._folder, offer.token[:8])
        copy = os.path.join(own, os.path.basename(path))
        os.makedirs(self._folder, exist_ok=True)
        with open(os.path.join(self._folder, "lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One rank fetches for its node.
            if not os.path.exists(own):
                for name in set(os.listdir(self._folder)) - {"lock"}:  # What a kill has left.
                    shutil.rmtree(os.path.join(self._folder, name))
                partial = os.path.join(self._folder, "partial", os.path.basename(path))
                self.receive(offer, path, partial)
                for name in set(files_of(path)) - set(files_of(partial)):
                    os.makedirs(os.path.dirname(partial + name), exist_ok=True)
                    os.symlink(path + name, partial + name)
                os.rename(os.path.dirname(partial), own)
        return copy

    def close(self) -> None:
        """Call once every rank has loaded the checkpoint, or never will."""
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)  # Also in the processes that have been forked since.
            listener.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = ""

    @staticmethod
    def _store() -> Any:
        return sys.modules["torch.distributed"].distributed_c10d._get_default_store()

    def _accept(self, listener: socket.socket, offer: Offer) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._send, args=(listener.accept()[0], offer), daemon=True).start()

    @staticmethod
    def _send(caller: socket.socket, offer: Offer) -> None:
        with contextlib.suppress(OSError, ValueError, IndexError), caller, caller.makefile("rb") as requests:
            caller.settimeout(_LONGEST_SILENCE)
            token, index = requests.readline(_LONGEST_REQUEST).split()
            if not hmac.compare_digest(token, offer.token.encode()):
                return
            path = offer.paths[int(index)]
            sizes = {name: os.path.getsize(path + name) for name in files_of(path)}
            caller.sendall(json.dumps(sizes).encode() + b"\n")
            for name, size in sizes.items():
                with open(path + name, "rb") as file:
                    if size and caller.sendfile(file, 0, size) < size:
                        return

    @staticmethod
    def receive(offer: Offer, path: str, target: str) -> None:
        cut_off = ConnectionError(f"dlrun: the copy of {path} from rank 0's node was cut off")
        with socket.create_connection((offer.host, offer.port), _LONGEST_SILENCE) as peer, peer.makefile("rb") as data:
            peer.sendall(f"{offer.token} {offer.paths.index(path)}\n".encode())
            listing = data.readline()
            if not listing.endswith(b"\n"):
                raise cut_off
            for name, size in json.loads(listing).items():
                os.makedirs(os.path.dirname(target + name), exist_ok=True)
                with open(target + name, "wb") as file:
                    while file.tell() < size:
                        if not file.write(data.read(min(_PIECE, size - file.tell()))):
                            raise cut_off
