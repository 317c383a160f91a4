"""The exclusive hold on an output directory: a lock, and a lease for where locks do not reach."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import threading
import time
import weakref
from pathlib import Path

from .._errors import ConflictError, say
from .._values import OWN_FOLDER
from .files import discard, make_folders

_SIZE = 512
_BEAT_INTERVAL = 3.0
_LOCK_PATIENCE = 2.0  # A killed owner may be just leaving.
_LEASE = 15.0
_POLL_INTERVAL = 0.05

_held: weakref.WeakSet[Claim] = weakref.WeakSet()


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _numbers(folder: Path) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder) if name.isascii() and name.isdigit() and name[0] != "0")


def _parse(content: bytes) -> dict[str, object]:
    try:
        record = json.loads(content)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _describe_owner(content: bytes) -> str:
    record = _parse(content)
    return f"job {record['job']} on {record['host']}" if "job" in record and "host" in record else "another job"


def _is_locked(path: Path) -> bool | None:
    """None where the file system has no locks."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return True if error.errno == errno.EWOULDBLOCK else None
    return False


def _is_alive(path: Path, root: Path) -> bool:
    """Raises FileNotFoundError if the claim is given up meanwhile."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    while locked := _is_locked(path):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_INTERVAL)
    content = path.read_bytes()
    if locked is not None and _boot_id() and _parse(content).get("boot") == _boot_id():
        return False
    say(f"{root} was claimed by {_describe_owner(content)}; watching for {_LEASE:.0f} s to see whether it is alive")
    deadline = time.monotonic() + _LEASE
    while time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
        if path.read_bytes() != content:
            return True
    return False


class Claim:
    """Taken when made, and renewed by a thread until it is released."""

    def __init__(self, root: Path, job: str, host: str) -> None:
        self._root = root
        self._job = job
        self._owner = {"version": 1, "job": job, "host": host, "agent": 0, "boot": _boot_id()}
        self._released = threading.Event()
        folder = root / OWN_FOLDER / "claims"
        make_folders(folder)
        while not self._try_to_take(folder):
            time.sleep(_POLL_INTERVAL)
        # Python may be shutting down. The lock still holds, and confirm() tells if that was not enough.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._renew, name="dlrun-claim", daemon=True).start()

    def confirm(self) -> None:
        if not self._is_own() or _numbers(self._path.parent)[-1:] != [int(self._path.name)]:
            raise ConflictError(f"another job has taken {self._root} from this process")

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(OSError):
            if self._is_own():
                self._path.unlink()
        self.close()

    def close(self) -> None:
        _held.discard(self)
        self._file.close()

    def _try_to_take(self, folder: Path) -> bool:
        older = _numbers(folder)
        number = older[-1] + 1 if older else 1
        self._path = folder / str(number)
        try:
            if older and _is_alive(last := folder / str(older[-1]), self._root):
                raise ConflictError(
                    f"{self._root} is in use by {_describe_owner(last.read_bytes())}, which is alive; "
                    "set DLRUN_OUTPUT_DIR to another directory"
                )
            self._file = self._path.open("xb", buffering=0)
        except (FileNotFoundError, FileExistsError):
            return False
        _held.add(self)
        has_won = False
        try:
            with contextlib.suppress(OSError):  # Then the lease alone must do.
                fcntl.flock(self._file, fcntl.LOCK_EX)
            self._write(0)
            has_won = [other for other in _numbers(folder) if other not in older] == [number]
        finally:
            if not has_won:
                discard(self._path)
                self.close()
        for other in older if has_won else []:
            discard(folder / str(other))
        return has_won

    def _is_own(self) -> bool:
        try:
            return _parse(self._path.read_bytes()).get("job") == self._job
        except FileNotFoundError:
            return False

    def _write(self, beat: int) -> None:
        # Opened anew each time, since NFS sends a change to the server on close.
        with self._path.open("r+b") as file:
            line = json.dumps({**self._owner, "beat": beat}, separators=(",", ":"))
            file.write(line.encode().ljust(_SIZE - 1) + b"\n")

    def _renew(self) -> None:
        beat = 0
        while not self._released.wait(_BEAT_INTERVAL):
            beat += 1
            with contextlib.suppress(OSError):
                if self._is_own():
                    self._write(beat)


def _close_inherited() -> None:
    """A child's copy of the descriptor would keep the lock after its parent has died."""
    for claim in list(_held):
        claim.close()


os.register_at_fork(after_in_child=_close_inherited)
