"""Passes files straight from one node's rank to another's, since the head may be a laptop behind a slow link.

A call is a line of JSON each way: the token and a question, and then the answer. For a file, the answer is its stamp,
its bytes, and its stamp again.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import socket
import threading
from _io import FileIO  # The one in `io` may be watching for saves.
from collections.abc import Callable, Iterator
from io import BufferedReader, BufferedWriter
from typing import Any, NamedTuple

_LONGEST_SILENCE = 120
_LONGEST_QUESTION = 1 << 20
_PIECE = 1 << 20


class Address(NamedTuple):
    host: str
    port: int
    token: str


def files_of(checkpoint: str) -> list[str]:
    """Each follows the checkpoint's own path, so the one of a plain file is empty."""
    if not os.path.isdir(checkpoint):
        return [""] if os.path.exists(checkpoint) else []
    found = (os.path.join(folder, name) for folder, _, names in os.walk(checkpoint) for name in names)
    return [path[len(checkpoint) :] for path in found if os.path.isfile(path)]


def stamp_of(file: str | int) -> tuple[int, ...]:
    """Its time and size, which a copy keeps. Empty if it is not there."""
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return status.st_mtime_ns, status.st_size
    return ()


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


class FileServer:
    """Serves those who know its address, until `close`. They can ask for the files in `paths`, by their keys."""

    def __init__(self, host: str, answer: Callable[[Any], object] = lambda _: None) -> None:
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        self._listener = socket.create_server(("", 0), family=family, dualstack_ipv6=family == socket.AF_INET6)
        self._listener.settimeout(None)
        self._answer = answer
        self.paths: dict[str, str] = {}
        self.address = Address(host, self._listener.getsockname()[1], os.urandom(16).hex())
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)  # Also in the processes that have been forked since.
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError), caller, caller.makefile("rb") as questions:
            caller.settimeout(_LONGEST_SILENCE)
            if not hmac.compare_digest(questions.read(len(self.address.token)), self.address.token.encode()):
                return
            kind, question = json.loads(questions.readline(_LONGEST_QUESTION))
            try:
                if kind != "file":
                    return caller.sendall(_line(self._answer(question)))
                with FileIO(self.paths[question]) as file:
                    stamp = stamp_of(file.fileno())
                    caller.sendall(_line(stamp))
                    if not stamp[1] or caller.sendfile(file, 0, stamp[1]) == stamp[1]:
                        caller.sendall(_line(stamp_of(file.fileno())))
            except FileNotFoundError:
                caller.sendall(_line([]))
            finally:
                caller.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def _call(address: Address, kind: str, question: object) -> Iterator[BufferedReader]:
    with socket.create_connection(address[:2], _LONGEST_SILENCE) as peer, peer.makefile("rb") as answers:
        peer.sendall(address.token.encode() + _line([kind, question]))
        yield answers


def ask(address: Address, question: object) -> Any:
    with _call(address, "other", question) as answers:
        if not (answer := answers.readline()).endswith(b"\n"):
            raise ConnectionError(f"dlrun: {address.host} has not answered")
        return json.loads(answer)


def receive(address: Address, key: str, target: str, expected: tuple[int, ...] = ()) -> None:
    """Raises FileNotFoundError if the file has gone or changed, or does not have the `expected` stamp."""
    cut_off = ConnectionError(f"dlrun: the copy of {key} from {address.host} was cut off")
    changed = FileNotFoundError(f"dlrun: {key} on {address.host} was replaced or removed before it could be copied")
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with _call(address, "file", key) as data, BufferedWriter(FileIO(target, "w")) as file:
        if not (line := data.readline()).endswith(b"\n"):
            raise cut_off
        if not (stamp := tuple(json.loads(line))) or stamp != (expected or stamp):
            raise changed
        modified, size = stamp
        while file.tell() < size:
            if not file.write(data.read(min(_PIECE, size - file.tell()))):
                raise cut_off
        if (last_line := data.readline()) != line:
            raise changed if last_line else cut_off
    os.utime(target, ns=(modified, modified))
