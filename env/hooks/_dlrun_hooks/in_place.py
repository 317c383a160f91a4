"""Keeps a save whole that goes into an ordinary open file, which the script may use in any way before and after.

The file stays the same one, and has its name again when torch.save returns or raises.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from typing import IO

from . import overwrite
from .agent import Connection, not_covered, tell
from .backups import Backup
from .renames import is_temporary
from .saves import staged


@contextlib.contextmanager
def kept_whole(file: IO[bytes], path: str) -> Iterator[str]:
    """Takes the file's real path, and gives the one that it has meanwhile. An exception undoes what was written."""
    is_new = os.path.getsize(path) == 0  # A header may be waiting in the buffer.
    file.flush()
    size = os.path.getsize(path)
    is_shared = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND
    backup = Backup(path)
    if backup.find() and backup.old:
        can_move = not is_shared and os.path.exists(backup.new) and not _is_locked(file)
        yield from _write_aside(file, path, size, backup.old, backup.new) if can_move else [path]
    elif is_shared or (not is_new and file.tell() >= size):
        yield from _append(file, path, size)
    elif _is_locked(file):
        not_covered("torch.save to a file that the script has locked", "whoever waits for the lock needs its name")
        yield path
    else:
        yield from _write_aside(file, path, size, None if is_new else path, path)


def _is_locked(file: IO[bytes]) -> bool:
    with open(f"/proc/self/fdinfo/{file.fileno()}", "rb") as details:
        return b"\nlock:" in details.read()


def _undo(file: IO[bytes], path: str, size: int, position: int) -> None:
    file.truncate(size)
    file.seek(position)
    tell("opened", path, os.urandom(6).hex())


def _append(file: IO[bytes], path: str, size: int) -> Iterator[str]:
    """A copy would take longer with each save. So the file stays, and the agent cuts a torn end off."""
    with Connection() as agent, contextlib.ExitStack() as stack:
        agent.ask("append", path, size)
        backup = Backup(path)  # For when no agent is left. Whoever waits for a lock would get a copy by it.
        with contextlib.suppress(OSError):
            if not (backup.find() or _is_locked(file)):
                backup.keep_start(size)
                stack.callback(backup.release)
        try:
            yield path
            file.flush()
        except BaseException:
            with contextlib.suppress(OSError):
                _undo(file, path, size, size)
            raise
        finally:
            agent.tell("unstage", path)
    overwrite.flush(path)


def _write_aside(file: IO[bytes], path: str, size: int, old: str | None, new: str) -> Iterator[str]:
    """`old` is what has the name meanwhile, if anything, and `new` leads to the open file."""
    position = file.tell()
    # A temporary name need not survive a power loss, though the data must.
    with staged(path, is_folder=False, is_checkpoint=False, flushes=not is_temporary(path), unlinks=True) as stage:
        if stage == path or not _move_aside(path, stage, old, new):
            yield path
            return
        try:
            yield stage
            file.flush()
            overwrite.flush(stage)
        except BaseException:
            with contextlib.suppress(OSError):
                _undo(file, path, size, position)
                if old == path:
                    shutil.copyfile(path, stage)
                overwrite.rename(stage, path)
            raise


def _move_aside(path: str, stage: str, old: str | None, new: str) -> bool:
    """A file that has something to lose and no backup is copied."""
    copy = stage + ".old"
    try:
        if old is None:
            os.rename(path, stage)
            return True
        if old == path:
            overwrite.flush(shutil.copy2(path, copy))
            os.link(path, stage)
        else:
            os.link(new, stage)
            os.link(old, copy)
        overwrite.rename(copy, path)
        overwrite.flush(os.path.dirname(path))
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(copy)
        if not isinstance(error, FileNotFoundError):  # Another rank has the same file, and has moved it.
            not_covered(f"saves to {path}", error.strerror)
        return False
    return True
