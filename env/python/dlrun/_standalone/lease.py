"""The exclusive hold on an output directory: a lock, and a record that expires for where locks do not reach."""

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

from .._errors import FileSystemError, say
from .._values import OWN_FOLDER
from .files import discard, make_folders

_SIZE = 512
_BEAT_INTERVAL = 3.0
_RIVAL_TIMEOUT = 2.0  # For a killed owner that is just leaving, or a rival that is about to back off.
_EXPIRY = 15.0
_POLL_INTERVAL = 0.05

_held: weakref.WeakSet[Lease] = weakref.WeakSet()


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _read_leases(folder: Path) -> dict[int, bytes]:
    leases = {}
    for name in os.listdir(folder):
        if name.isascii() and name.isdigit() and not name.startswith("0"):
            with contextlib.suppress(FileNotFoundError):
                leases[int(name)] = (folder / name).read_bytes()
    return leases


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
    """None when there is no telling, as where the file system has no locks."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if another thread has just forked.
    except OSError as error:
        return True if error.errno == errno.EWOULDBLOCK else None
    return False


def _is_alive(root: Path, path: Path, content: bytes) -> bool | None:
    """None if the lease has passed to someone else meanwhile."""
    record = _parse(content)
    is_same_kernel = bool(record.get("boot")) and record["boot"] == _boot_id() and record.get("version") == 1
    # Containers on one machine may each have a mount of their own, with locks of its own.
    is_same_mount = record.get("device", 0) in (0, path.parent.stat().st_dev)
    start, has_said = time.monotonic(), False
    while True:
        waited = time.monotonic() - start
        is_locked = _is_locked(path)
        leases = _read_leases(path.parent)
        if max(leases, default=0) != int(path.name):
            return None
        if (latest := leases[int(path.name)]) != content:
            return True if record and _parse(latest).get("token") == record.get("token") else None
        if is_locked:
            if waited > _RIVAL_TIMEOUT:
                return True
        elif waited > _EXPIRY or (is_locked is False and is_same_kernel and is_same_mount):
            return False
        elif not has_said and (record or waited > _RIVAL_TIMEOUT):
            owner = _describe_owner(content)
            say(f"{root} was claimed by {owner}; waiting up to {_EXPIRY:.0f}s to see if it still runs")
            has_said = True
        time.sleep(_POLL_INTERVAL)


class Lease:
    """Taken when made, and renewed by a thread until it is released."""

    def __init__(self, root: Path, job: str, host: str) -> None:
        self._root = root
        self._folder = root / OWN_FOLDER / "claims"
        self._token = os.urandom(8).hex()
        self._record = {"version": 1, "job": job, "host": host, "agent": 0, "token": self._token}
        self._released = threading.Event()
        make_folders(self._folder)
        while not self._try_to_take():
            time.sleep(_POLL_INTERVAL * (1 + os.urandom(1)[0] / 64))  # Rivals that both backed off must drift apart.
        # Python may be shutting down. The lock still holds, and confirm() tells if that was not enough.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._renew, name="dlrun-claim", daemon=True).start()

    def confirm(self) -> None:
        deadline = time.monotonic() + _RIVAL_TIMEOUT
        while self._is_among(leases := _read_leases(self._folder)):
            if max(leases) == self._number:
                return
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_INTERVAL)
        raise FileSystemError(f"this process has lost its claim on {self._root}; run one job at a time there")

    def release(self) -> None:
        self._released.set()
        is_own = False
        with contextlib.suppress(OSError):
            if is_own := self._is_among(_read_leases(self._folder)):
                self._path.unlink()
                is_own = False
        self.close()
        if is_own:  # Some FUSE file systems cannot remove an open file.
            discard(self._path)

    def close(self) -> None:
        _held.discard(self)
        self._file.close()

    def _try_to_take(self) -> bool:
        dead = _read_leases(self._folder)
        last = max(dead, default=0)
        is_alive = _is_alive(self._root, self._folder / str(last), dead[last]) if dead else False
        if is_alive:
            raise FileSystemError(
                f"the output directory {self._root} is in use by {_describe_owner(dead[last])}; "
                "wait for that job to end, or set DLRUN_OUTPUT_DIR to another directory"
            )
        if is_alive is None:
            return False
        self._number = last + 1
        self._path = self._folder / str(self._number)
        try:
            self._file = self._path.open("xb", buffering=0)
        except FileExistsError:
            return False
        _held.add(self)
        try:
            self._record["boot"] = ""  # Without a lock, expiry alone must do.
            with contextlib.suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_EX)
                self._record["boot"] = _boot_id()
            self._record["device"] = self._folder.stat().st_dev
            self._write(1)
            leases = _read_leases(self._folder)
        except BaseException:
            discard(self._path)
            self.close()
            raise
        # Numbers start again after a release, so a lower file may be a new lease too.
        rivals = [number for number, content in leases.items() if content != dead.get(number)]
        if rivals != [self._number] or not self._is_among(leases):
            self.release()
            self._released.clear()
            return False
        for number in dead:
            discard(self._folder / str(number))
        return True

    def _is_among(self, leases: dict[int, bytes]) -> bool:
        return self._token.encode() in leases.get(self._number, b"")  # Not parsed: a read may overlap a renewal.

    def _write(self, beat: int) -> None:
        # Opened anew each time, since NFS sends a change to the server on close.
        with self._path.open("r+b") as file:
            # Checked in the open file: after a release, the name soon belongs to the next lease.
            if beat == 1 or self._token.encode() in file.read():
                file.seek(0)
                line = json.dumps({**self._record, "beat": beat}, separators=(",", ":"))
                file.write(line.encode().ljust(_SIZE - 1) + b"\n")

    def _renew(self) -> None:
        beat = 1
        while not self._released.wait(_BEAT_INTERVAL):
            beat += 1
            with contextlib.suppress(OSError):
                self._write(beat)


def _close_inherited() -> None:
    """A child's copy of the descriptor would keep the lock after its parent has died."""
    for lease in list(_held):
        lease.close()


os.register_at_fork(after_in_child=_close_inherited)
