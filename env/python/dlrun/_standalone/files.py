"""Durable file operations. They raise OSError."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _flush(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # Some file systems have no such thing.
            raise


def sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        if path.is_dir():  # One that may be written but not read cannot be flushed.
            return
        raise
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def _call_c_library(function: str, *arguments: int | bytes) -> None:
    """For calls that the os module lacks."""
    import ctypes  # Slow to import, and seldom needed.

    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def exchange(left: Path, right: Path) -> bool:
    """Swaps two names in one step, where the file system can."""
    with contextlib.suppress(OSError):
        _call_c_library("renameat2", _AT_FDCWD, os.fsencode(left), _AT_FDCWD, os.fsencode(right), _RENAME_EXCHANGE)
        return True
    return False


def sync_file_system(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _call_c_library("syncfs", descriptor)
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> dict[Path, int]:
    """Flushes a file, or a folder with all in it. Returns the size of each regular file, and follows no link."""
    status = path.lstat()
    sizes = {}
    if stat.S_ISDIR(status.st_mode):
        for child in path.iterdir():
            sizes.update(sync_tree(child))
        sync(path)
    elif stat.S_ISREG(status.st_mode):
        sync(path)
        sizes[path] = status.st_size
    return sizes


def make_folders(path: Path) -> None:
    if not path.is_dir():
        make_folders(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def write_new(path: Path, data: bytes) -> None:
    """If it fails, it leaves no file."""
    with path.open("xb") as file:
        try:
            file.write(data)
            file.flush()
            _flush(file.fileno())
            sync(path.parent)
        except BaseException:
            discard(path)
            raise


def remove_tree(path: Path) -> None:
    """Removes a file, a link or a tree, which others may be removing too."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            path.unlink()
            return
        if status.st_mode & stat.S_IRWXU != stat.S_IRWXU and status.st_uid == os.geteuid():
            path.chmod(status.st_mode | stat.S_IRWXU)  # As left by a copy of a read-only tree.
        for child in path.iterdir():
            remove_tree(child)
        path.rmdir()


def discard(path: Path) -> None:
    """For clearing up, where a failure would only hide a more important one."""
    with contextlib.suppress(OSError):
        remove_tree(path)
