"""Puts a whole save in the place of an older one, where a single rename cannot do that.

That is so for a folder that is used again, which may hold other files too, and for a file that has hard links or
another owner. The save first gets a name that says it is whole. Whoever finds that name can finish the work.

This file also runs as a program, which a kill of the rank does not interrupt. So it imports nothing of its package.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import stat
import sys
from io import BufferedWriter, FileIO


def flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # The file system has no such thing.
            raise
    finally:
        os.close(descriptor)


def rename(source: str, target: str) -> None:
    """os.rename does nothing if both names lead to one file, as they may when ranks share it."""
    os.rename(source, target)
    with contextlib.suppress(FileNotFoundError):
        if os.path.isfile(source):
            os.unlink(source)


def waiting_place(target: str) -> str:
    folder, name = os.path.split(target)
    return (
        os.path.join(target, ".dlrun-whole") if os.path.isdir(target) else os.path.join(folder, f".dlrun-whole-{name}")
    )


def inherit(old: str, new: str) -> None:
    """Gives `new` what writing into `old` would have kept."""
    earlier, own = os.stat(old), os.stat(new)
    if (earlier.st_uid, earlier.st_gid) != (own.st_uid, own.st_gid):
        os.chown(new, earlier.st_uid, earlier.st_gid)
    shutil.copystat(old, new)
    os.utime(new, ns=(own.st_atime_ns, own.st_mtime_ns))


def take_place(source: str, target: str) -> bool:
    """Renames over a file or an empty folder, as if it had been written into. False if that cannot be."""
    old = os.stat(target)
    if stat.S_ISREG(old.st_mode) and old.st_nlink > 1:
        return False
    try:
        inherit(target, source)
        os.rename(source, target)
    except OSError:
        return False
    return True


def _move(source: str, target: str) -> None:
    if os.path.islink(source):
        os.rename(source, target)
    elif not os.path.exists(target):
        shutil.move(source, os.path.realpath(target))
    elif os.path.isdir(source):
        # Folders go first, since a file may name one, as DeepSpeed's `latest` does.
        for are_folders in (True, False):
            for name in os.listdir(source):
                if os.path.isdir(os.path.join(source, name)) or not are_folders:
                    _move(os.path.join(source, name), os.path.join(target, name))
            flush(target)
        os.rmdir(source)
    elif not take_place(source, os.path.realpath(target)):
        written = os.stat(source)
        with open(source, "rb") as whole, BufferedWriter(FileIO(target, "w")) as copy:  # open() would back it up.
            shutil.copyfileobj(whole, copy)
        with contextlib.suppress(PermissionError):
            os.utime(target, ns=(written.st_atime_ns, written.st_mtime_ns))
        flush(target)
        os.unlink(source)


def finish(target: str) -> None:
    """Does nothing if no save waits for `target`, which is a real path."""
    source = waiting_place(target)
    while os.path.exists(source):
        try:
            _move(source, target)
        except FileNotFoundError:  # Another rank is at the same work.
            continue


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    finish(sys.argv[1])
