"""`once` among the threads of one process, and the memos that carry a keyed result to later runs."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from pathlib import Path

from .._errors import FailedError, RankGoneError, WaitTimeoutError, describe, file_work, say
from .._values import OWN_FOLDER, Payload
from .files import make_folders, sync, sync_file_system, write_new


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=32).hexdigest()


class _Memo:
    def __init__(self, root: Path, name: str, host: str, key: str) -> None:
        self._path = root / OWN_FOLDER / "once" / _digest(name.encode() + b"\0" + os.fsencode(host))
        self._key = _digest(key.encode())

    def recall(self) -> Payload | None:
        try:
            line, _, data = self._path.read_bytes().partition(b"\n")
            header = json.loads(line)
            if (header["version"], header["key"], header["size"]) != (1, self._key, len(data)):
                return None
            if "blake2b" in header and header["blake2b"] != _digest(data):
                return None
            return Payload(header["format"], data)
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def forget(self) -> None:
        if self._path.exists():
            self._path.unlink(missing_ok=True)
            sync(self._path.parent)

    def remember(self, result: Payload) -> None:
        header = {"version": 1, "key": self._key, "format": result.format, "size": len(result.data)}
        header["blake2b"] = _digest(result.data)
        make_folders(self._path.parent)
        sync_file_system(self._path.parent)  # The work must be durable before the memo that vouches for it.
        self.forget()
        write_new(self._path, json.dumps(header, separators=(",", ":")).encode() + b"\n" + result.data)


class _Once:
    def __init__(self, name: str, memo: _Memo | None) -> None:
        self._name = name
        self._memo = memo
        self._pid = os.getpid()
        self._ended = threading.Event()
        self._result: Payload | None = None
        self._failure = ""

    def begin(self) -> Payload | _Once:
        if self._memo is not None:
            try:
                self._result = self._memo.recall()
                if self._result is not None:
                    self._ended.set()
                    return self._result
                with file_work(f'forget the old result of once("{self._name}")'):
                    self._memo.forget()  # Or the old key would vouch for half-replaced work.
            except BaseException as error:
                self.abort(describe(error))
                raise
        return self

    def commit_result(self, result: Payload) -> None:
        self._result = result
        try:
            if self._memo is not None:
                self._memo.remember(result)
        except OSError as error:
            say(f'once "{self._name}" will run again after a restart: {error}')
        finally:
            self._ended.set()

    def abort(self, reason: str) -> None:
        self._failure = reason
        self._ended.set()

    def wait(self, timeout: float | None) -> Payload:
        if not self._ended.is_set():
            if self._pid != os.getpid():
                raise RankGoneError(f'once("{self._name}") was running at the fork, and only the parent has its result')
            if not self._ended.wait(timeout):
                raise WaitTimeoutError(f'once("{self._name}") timed out after {timeout:g} s; rank 0 is running it')
        if self._result is None:
            raise FailedError(f'once("{self._name}") failed on rank 0: {self._failure}')
        return self._result


class OnceTable:
    def __init__(self, root: Path, host: str) -> None:
        self._root = root
        self._host = host
        self._entries: dict[tuple[str, bool, str | None], _Once] = {}

    def enter(self, name: str, per_node: bool, key: str | None, timeout: float | None) -> Payload | _Once:
        memo = None if key is None else _Memo(self._root, name, self._host if per_node else "", key)
        mine = _Once(name, memo)
        first = self._entries.setdefault((name, per_node, key), mine)  # Atomic, so a fork finds no lock held.
        return mine.begin() if first is mine else first.wait(timeout)
