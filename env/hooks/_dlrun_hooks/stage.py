"""The hidden folder in which a save is written, until it is whole and gets its name."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator

from . import overwrite
from .listings import BACKUP_MARK, LINK_MARK, find_all

LONGEST_NAME = 240  # In bytes. A stage makes names longer.
_MOST_SINGLE_FLUSHES = 256
_IN_BACKUP = re.compile(f"/{re.escape(BACKUP_MARK)}([^/]+)/[^/]+$")

_linked: set[str] = set()  # The targets that lead to a stage of this process.


def _inheritance(folder: str) -> object:
    """What a new folder in it takes over: its disk, group, quota, default permissions and striping."""
    status = os.stat(folder)
    attributes = {}
    with contextlib.suppress(OSError):
        attributes = {name: os.getxattr(folder, name) for name in os.listxattr(folder)}
    return status.st_dev, status.st_mode & stat.S_ISGID and status.st_gid + 1, os.statvfs(folder).f_blocks, attributes


def _make_hidden_folder(beside: str, purpose: str, may_leave: bool = True) -> str:
    """Scripts list a checkpoint's folder and parse every name in it, so this lies one level higher where it can.

    It begins in that folder only if it must inherit from it, since a kill could leave it there.
    """
    parent, name = os.path.dirname(beside), f".dlrun-{purpose}-{os.urandom(6).hex()}"
    inside, outside = os.path.join(parent, name), os.path.join(os.path.dirname(parent), name)
    with contextlib.suppress(OSError):
        if may_leave and _inheritance(parent) == _inheritance(os.path.dirname(parent)):
            with contextlib.suppress(FileNotFoundError):
                os.rename(inside, outside)  # Between two mounts it fails with EXDEV, before it looks for the name.
            if os.access(parent, os.W_OK):
                os.mkdir(outside, 0o700)
                return outside
    os.mkdir(inside, 0o700)
    with contextlib.suppress(OSError):
        if may_leave:
            os.rename(inside, outside)
            return outside
    return inside


def is_hidden(path: str) -> bool:
    """Whether it is in a stage, or in a folder that dlrun's own client makes whole."""
    path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return path in _linked or bool(
        re.search(r"/\.dlrun/|/\.dlrun-save-|/checkpoints/step-[0-9]{8,}-[0-9a-f]{8}(/|$)", path)
    )


def is_link_to_stage(path: str) -> bool:
    try:
        return "/.dlrun-save-" in os.readlink(path)
    except OSError:
        return False


def _mark_of_link(path: str) -> str:
    return os.path.join(os.path.dirname(path), LINK_MARK + os.path.basename(path))


def remove_link_to_stage(path: str) -> None:
    if is_link_to_stage(path):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):  # Another rank has been faster.
            os.unlink(path)
            os.unlink(_mark_of_link(path))


def is_same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


def opened_as(link: str) -> str:
    """A file that has a backup is opened there, by a link that goes when the file is whole."""
    return _IN_BACKUP.sub(r"/\1", os.readlink(link))


def path_of(descriptor: int) -> str | None:
    """The real one, if this is a regular file that has a name outside any stage."""
    with contextlib.suppress(OSError):
        path = opened_as(link := f"/proc/self/fd/{descriptor}")
        return path if os.path.isfile(path) and os.path.samefile(path, link) and not is_hidden(path) else None
    return None


def is_open_for_writing(name: str, apart_from: int | None = None) -> bool:
    """In this process. Whoever holds a file open, as tempfile does, would not see a new one."""
    path = os.path.realpath(name)
    with contextlib.suppress(OSError):
        for number in set(os.listdir("/proc/self/fd")) - {str(apart_from)}:
            link = f"/proc/self/fd/{number}"
            with contextlib.suppress(OSError):
                if opened_as(link) == path and os.lstat(link).st_mode & stat.S_IWUSR:
                    return True
    return False


def target_of(name: str) -> str:
    """The real path that a save to `name` ends at."""
    real = os.path.realpath(name)  # Only one look, since another rank may make or remove its link at any moment.
    folder, last = os.path.split(os.path.abspath(name))
    return os.path.join(os.path.realpath(folder), last) if "/.dlrun-save-" in real else real


class Stage:
    """`target` is the save's real path, and `path` is where it is written."""

    def __init__(self, target: str, path: str, unlinks: bool = False) -> None:
        self._unlinks = unlinks
        self.target = target
        self.path = path
        self.folder = os.path.dirname(path)

    @classmethod
    def make(cls, name: str, is_folder: bool, unlinks: bool = False) -> Stage:
        """`name` is the path that the script gave. A folder's own directory is made too."""
        target, last = target_of(name), os.path.basename(os.path.abspath(name))
        if unlinks:
            target = os.path.join(os.path.realpath(os.path.dirname(name)), last)
        if not is_folder:
            # torch.save stores the stem in the file. With the suffix, a search for *.pt would find a torn one.
            part = os.path.splitext(last)[0] + ".part"
            return cls(target, os.path.join(_make_hidden_folder(target, "save"), part), unlinks)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        # An existing folder may be a mount point, or lie in one that the user cannot write to.
        can_leave = not os.path.ismount(target) and os.access(os.path.dirname(target), os.W_OK)
        folder = _make_hidden_folder(target if can_leave else os.path.join(target, last), "save")
        os.mkdir(os.path.join(folder, last))
        return cls(target, os.path.join(folder, last))

    def join(self) -> None:
        """For a folder that another process has made. On a disk that they do not share, this makes one more."""
        os.makedirs(os.path.dirname(self.target), exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        os.makedirs(self.path, exist_ok=True)

    @contextlib.contextmanager
    def linked(self) -> Iterator[bool]:
        """Lets a new save's own name lead here while it is written, for code that knows that name."""
        with contextlib.suppress(OSError):  # Another rank has made it.
            if not os.path.lexists(self.target):
                os.close(os.open(_mark_of_link(self.target), os.O_CREAT, 0o600))
                try:
                    os.symlink(self.path, self.target)
                finally:
                    if not os.path.islink(self.target):  # The file system has no links.
                        os.unlink(_mark_of_link(self.target))
        is_linked = os.path.realpath(self.target) == os.path.realpath(self.path)
        if is_linked:
            _linked.add(self.target)
        try:
            yield is_linked
        finally:
            _linked.discard(self.target)

    def flush(self) -> None:
        paths = [self.path] if os.path.isfile(self.path) else []
        for folder, _, names in os.walk(self.path):
            paths += [*(os.path.join(folder, name) for name in names), folder]
        if len(paths) > _MOST_SINGLE_FLUSHES:  # Or each node of a large job would open every rank's files.
            return _flush_file_system(self.path)
        for path in paths:
            if not os.path.islink(path):
                overwrite.flush(path)

    def publish(self, flushes: bool = True) -> None:
        """Does nothing if the framework wrote nothing here, or a process on another node has done it."""
        _refresh(os.path.dirname(self.folder))
        _refresh(os.path.dirname(self.target))
        try:
            self._rename()
            if flushes and os.access(os.path.dirname(self.target), os.R_OK):
                overwrite.flush(os.path.dirname(self.target))
        except OSError as error:
            if error.errno == errno.EXDEV and os.path.dirname(self.folder) != os.path.dirname(self.target):
                return self._publish_copy()
            _refresh(os.path.dirname(self.folder))
            if error.errno not in (errno.ENOENT, errno.ESTALE) or os.path.lexists(self.path):
                raise
        self.drop()

    def _publish_copy(self) -> None:
        """The two folders have quotas of their own, which nothing showed."""
        folder = _make_hidden_folder(self.target, "save", may_leave=False)
        copy = Stage(self.target, shutil.move(self.path, folder), self._unlinks)
        copy.flush()
        copy.publish()
        self.drop()

    def _rename(self) -> None:
        is_file = os.path.isfile(self.path)
        remove_link_to_stage(self.target)
        if self._unlinks or not os.path.exists(self.target):
            try:
                return overwrite.rename(self.path, self.target)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Another process has just made the folder.
                    raise
        if not ((is_file or _can_be_replaced(self.target)) and overwrite.take_place(self.path, self.target)):
            overwrite.finish(self.target)
            waiting = overwrite.waiting_place(self.target)
            os.rename(self.path, waiting)
            overwrite.flush(os.path.dirname(waiting))
            command = [sys.executable, "-I", "-S", overwrite.__file__, self.target]
            subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
            overwrite.finish(self.target)  # If that has failed, this raises the reason.

    def drop(self) -> None:
        """Removes the stage if nothing is in it."""
        for folder in (self.path, self.folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _can_be_replaced(folder: str) -> bool:
    return not os.listdir(folder) and not os.path.samefile(folder, ".")


def _refresh(folder: str) -> None:
    """Opening a folder makes NFS ask the server what is in it."""
    with contextlib.suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY))


def _flush_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    finally:
        os.close(descriptor)


def set_aside(path: str, purpose: str, beside: str | None = None) -> str:
    """Moves it where the script's search will not find it, and returns the new path."""
    path = os.path.abspath(path)
    folder = _make_hidden_folder(os.path.join(os.path.realpath(os.path.dirname(beside or path)), "_"), purpose)
    try:
        os.rename(path, os.path.join(folder, os.path.basename(path)))
    except OSError:
        os.rmdir(folder)
        raise
    return os.path.join(folder, os.path.basename(path))


_remove_tree = shutil.rmtree


def remove_whole(path: str | os.PathLike[str], *arguments: object, **named: object) -> None:
    """In place of shutil.rmtree, which leaves half of a checkpoint if it is killed."""
    try:
        hidden = None if os.path.islink(path) or not os.path.isdir(path) else set_aside(os.fspath(path), "pruned")
    except OSError:
        hidden = None
    if hidden is None:
        return _remove_tree(path, *arguments, **named)  # type: ignore[call-overload,no-any-return]
    # Also what an earlier kill has left.
    for folder in find_all(os.path.dirname(os.path.dirname(hidden)), ".dlrun-pruned-"):
        _remove_tree(folder, ignore_errors=True)
